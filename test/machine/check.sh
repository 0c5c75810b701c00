#!/usr/bin/env bash
# Installs the tools, and runs the checks under systemd and Docker. Its arguments go to vitest.
set -euo pipefail
cd "$(dirname "$0")/../.."

image=$(bash scripts/tools/debian.sh)/root
echo "Node $(node --version), Linux $(uname -r). The machines have:"
dpkg-query --admindir "$image/var/lib/dpkg" --show systemd cloud-init awscli docker.io celery
exec bash scripts/tools/isolated.sh vitest run --config test/machine/vitest.config.ts "$@"
