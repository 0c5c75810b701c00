#!/usr/bin/env bash
# Lints and type-checks the Python code, with tools that it installs in an ignored folder.
set -euo pipefail
cd "$(dirname "$0")/.."

tools=$(bash scripts/tools/python-checkers.sh)
"$tools/bin/ruff" --version
"$tools/bin/ruff" check --no-cache examples
"$tools/bin/mypy" --version
"$tools/bin/mypy" --strict --cache-dir .cache/mypy examples/python-client
