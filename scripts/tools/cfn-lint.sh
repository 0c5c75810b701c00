#!/usr/bin/env bash
# Installs AWS's linter of CloudFormation templates from PyPI. Prints its virtual environment's folder.
source "$(dirname "$0")/install.sh"

install_once cfn-lint install_python cfn-lint==1.64.0
