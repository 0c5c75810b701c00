#!/usr/bin/env bash
# Installs Redis from conda-forge. Prints the folder whose bin/ has redis-server.
source "$(dirname "$0")/install.sh"

install_once redis install_conda redis-server=8.8.0
