#!/usr/bin/env bash
# Installs ruff and mypy from PyPI. Prints their virtual environment's folder.
source "$(dirname "$0")/install.sh"

install_once python-checkers install_python ruff==0.14.14 mypy==1.18.2
