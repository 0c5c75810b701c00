#!/bin/bash
# Usage: install.sh [UNIT...]
# Installs the idlefence command and its two units, and enables those that are named. Run it as root. It uses the Node
# that is there if that is version 22 or later, and otherwise installs Amazon Linux 2023's, x64 or arm64.
# The unit `idlefence`, which is the default, runs /etc/idlefence/start, and `idlefence-agent` runs
# /etc/idlefence/start-agent. Neither script is written here. DESTDIR goes before every path.
set -euo pipefail
cd "$(dirname "$0")"
root=${DESTDIR:-}

# Prints the path of a Node that is new enough. User data runs with a short PATH, and the worker cannot read root's home.
find_node() {
  local path version
  while read -r path; do
    [[ $(readlink -f "$path") != "$root"/root/* ]] || continue
    version=$("$path" --version 2>/dev/null) || continue
    if [[ $version =~ ^v([0-9]+) ]] && ((BASH_REMATCH[1] >= 22)); then
      echo "$path"
      return
    fi
  done < <(PATH=$PATH:$root/usr/local/bin type -aP node-22 node nodejs node-24 node-26)
  return 1
}

install_node() {
  local tries
  command -v dnf >/dev/null || return 1
  # At boot, another program can hold the lock on the packages.
  for ((tries = 0; tries < 30; tries++)); do
    dnf install --assumeyes --quiet --setopt=install_weak_deps=False nodejs22 && return
    sleep 10
  done
  return 1
}

find_node >/dev/null || install_node || true
if ! node=$(find_node); then
  echo 'idlefence: found no Node 22 or later, and cannot install nodejs22. Put Node in the image, or use Amazon Linux' \
    '2023 with a route to its repositories.' >&2
  exit 1
fi
# The idlefence command and a user's own program both call it by this name.
if [[ $node != */node-22 ]]; then
  install -d "$root/usr/local/bin"
  ln -sf "$node" "$root/usr/local/bin/node-22"
fi

id idlefence >/dev/null 2>&1 || useradd --system --user-group --home-dir /var/lib/idlefence --shell /sbin/nologin idlefence
install -d "$root/etc/idlefence" "$root/var/lib/idlefence"
install -D -m 644 idlefence.mjs "$root/usr/local/lib/idlefence/idlefence.mjs"
install -m 644 THIRD-PARTY-NOTICES.txt "$root/usr/local/lib/idlefence"
install -D -m 644 -t "$root/etc/systemd/system" idlefence.service idlefence-agent.service
install -D -m 755 idlefence.sh "$root/usr/local/bin/idlefence"
systemctl enable "${@:-idlefence.service}"
