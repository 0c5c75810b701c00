#!/usr/bin/env bash
# Lints and type-checks the Python code, with tools that it installs in an ignored folder.
set -euo pipefail
cd "$(dirname "$0")/.."

tools=.cache/python
[[ -x $tools/bin/pip ]] || python3 -m venv "$tools"
"$tools/bin/pip" install --quiet 'ruff~=0.14.0' 'mypy~=1.18.0'
"$tools/bin/ruff" check --no-cache examples
"$tools/bin/mypy" --strict --cache-dir .cache/mypy examples/python-client
