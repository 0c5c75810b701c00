#!/usr/bin/env bash
# Installs a whole Debian 12 system in a folder, for the machine check to boot in place of an instance's image. Prints
# the folder, which has the system in `root`.
source "$(dirname "$0")/install.sh"

bootstrap() {
  unpack_debian mmdebstrap
  # The way to the packages is the machine's own, with its proxy if it has one.
  apt-config dump | grep -E '^Acquire::(Check-|https?::)' >apt.conf || true
  usr/bin/mmdebstrap --quiet --mode=root --variant=essential --aptopt="$PWD/apt.conf" --dpkgopt=force-unsafe-io \
    --include=systemd-sysv,systemd-container,dbus,cloud-init,awscli,unzip,zip,docker.io,celery,python3-redis,redis-tools,sudo bookworm root
}

[[ $(uname) == Linux && $EUID == 0 ]] || fail 'This check needs Linux and root, to install a Debian system and boot it.'
install_once debian bootstrap
