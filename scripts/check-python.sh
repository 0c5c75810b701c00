#!/usr/bin/env bash
# Installs the tools of `npm run test:python` in an ignored folder, and lints and type-checks the Python code.
set -euo pipefail
cd "$(dirname "$0")/.."

# The installations run side by side. Each script below waits for its own, and reports any failure.
for tool in celery older-celery redis; do bash "scripts/tools/$tool.sh" >/dev/null & done
tools=$(bash scripts/tools/python-checkers.sh)
"$tools/bin/ruff" --version
"$tools/bin/ruff" check --no-cache .
"$tools/bin/ruff" format --no-cache --check .
"$tools/bin/mypy" --version
"$tools/bin/mypy" --config-file clients/python/pyproject.toml --cache-dir .cache/mypy clients/python/src
for tool in celery older-celery; do "$(bash "scripts/tools/$tool.sh")/bin/celery" --version; done
"$(bash scripts/tools/redis.sh)/bin/redis-server" --version
