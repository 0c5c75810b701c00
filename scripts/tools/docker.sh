#!/usr/bin/env bash
# Installs Debian's Docker engine and client, and a static BusyBox to make images from. Prints their folder.
source "$(dirname "$0")/install.sh"

install_once docker unpack_debian docker.io containerd runc tini libdevmapper1.02.1 busybox-static
