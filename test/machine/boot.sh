#!/usr/bin/env bash
# Usage: boot.sh IMAGE FOLDER [OPTION...]
# Boots the system in IMAGE under systemd-nspawn, which gets the options, until it powers off or reboots. All that it
# writes goes to FOLDER, and FOLDER/disk is laid over IMAGE. Run it in a mount namespace of its own.
set -euo pipefail
image=$1 folder=$2
shift 2

# The machine gets control groups of its own, under the caller's limits. isolated.sh removes them by their names.
while IFS=: read -r _ controllers path; do
  hierarchy=/sys/fs/cgroup/${controllers#name=}
  if [[ -z $controllers && -d /sys/fs/cgroup/unified ]]; then
    hierarchy=/sys/fs/cgroup/unified
  elif [[ -z $controllers ]]; then
    # In version 2, a group with processes in it cannot pass controllers on.
    path=$(dirname "$path")
  fi
  group=$hierarchy$path/$ISOLATED_CGROUP-${folder##*/}-$$
  mkdir "$group"
  if [[ $controllers == cpuset ]]; then
    for list in cpus mems; do cat "$group/../cpuset.$list" >"$group/cpuset.$list"; done
  fi
  echo $$ >"$group/cgroup.procs"
done <<<"$(</proc/self/cgroup)"

mkdir -p "$folder"/{work,root,docker}
mount -t overlay -o "lowerdir=$image,upperdir=$folder/disk,workdir=$folder/work" none "$folder/root"
# systemd-nspawn keeps files here under the machine's name, which all machines share.
mount -t tmpfs none /run

# systemd-nspawn is the image's own, and so runs with the image's libraries. It leaves the controllers of version 1
# read-only, and the network's settings too. The machine's Docker engine and its memory limits need them.
export SYSTEMD_NSPAWN_API_VFS_WRITABLE=network
libraries=$(echo "$image"/usr/lib/*-linux-gnu)
exec "$libraries"/ld-linux-*.so.* --library-path "$libraries:$libraries/systemd" "$image/usr/bin/systemd-nspawn" \
  --quiet --register=no --keep-unit --console=pipe --link-journal=no --resolv-conf=off --timezone=off \
  --directory "$folder/root" --machine instance --bind "$folder/docker:/var/lib/docker" \
  --capability=CAP_NET_ADMIN --system-call-filter='add_key keyctl bpf' "$@" /bin/sh -c '
    for hierarchy in $(findmnt --noheadings --types cgroup --output TARGET --list); do mount -o remount,bind,rw "$hierarchy"; done
    exec /sbin/init'
