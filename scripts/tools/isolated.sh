#!/usr/bin/env bash
# Usage: isolated.sh COMMAND...
# Runs COMMAND with a Docker engine of its own, in private network, mount and process namespaces. Only loopback and the
# engine's bridge exist there, so install everything first. The engine starts with no images, on the usual socket in a
# private /run. When COMMAND ends, so does every process that it started, and the engine's data and TMPDIR are removed.
source "$(dirname "$0")/install.sh"

start_engine() {
  # The parent is a relative path, which keeps the containers under the caller's own limits.
  LD_LIBRARY_PATH=$(echo "$docker"/lib/*-linux-gnu) setsid dockerd --config-file <(echo '{}') \
    --iptables=false --ip-masq=false --ip-forward=false --data-root "$scratch/docker" \
    --exec-opt native.cgroupdriver=cgroupfs --cgroup-parent "$ISOLATED_CGROUP" </dev/null >"$scratch/docker.log" 2>&1 &
  local engine=$! deadline=$((SECONDS + 120))
  until docker version >/dev/null 2>&1; do
    if ! kill -0 "$engine" 2>/dev/null || ((SECONDS > deadline)); then
      tail -n 20 "$scratch/docker.log" >&2
      fail 'The Docker engine did not start. The end of its log is above.'
    fi
    sleep 0.2
  done
  docker version --format 'Docker engine {{.Server.Version}} (API {{.Server.APIVersion}})' >&2
}

inside() {
  docker=$1 scratch=$2
  shift 2
  "$docker/bin/busybox" ip link set lo up
  mount -t tmpfs -o mode=755 none /run
  # The engine writes a key to /etc/docker.
  mkdir "$scratch/etc" "$scratch/etc-work"
  mount -t overlay -o "lowerdir=/etc,upperdir=$scratch/etc,workdir=$scratch/etc-work" none /etc
  mkdir -m 1777 "$scratch/tmp"
  unset "${!DOCKER_@}"
  export PATH=$docker/usr/bin:$docker/usr/sbin:$PATH TMPDIR=$scratch/tmp
  export DOCKER_HOST=unix:///run/docker.sock DOCKER_CONFIG=$scratch/client
  # Control groups whose names start with this are removed at the end.
  export ISOLATED_CGROUP=${scratch##*/}
  start_engine
  exec "$@"
}

clean_up() {
  # Ctrl-C arrives twice under npm, and the second one must not cut this short.
  trap '' HUP INT TERM
  # The kernel ends every process of a namespace with the first one, which `unshare` waits for.
  local first
  if first=$(pgrep --parent "$namespaces"); then kill -KILL "$first" || true; fi
  wait "$namespaces" || true
  find /sys/fs/cgroup -depth -type d -path "*/${scratch##*/}*" -delete 2>/dev/null || true
  rm -rf "$scratch"
}

if [[ ${1:-} == --inside ]]; then inside "${@:2}"; fi

(($# > 0)) || fail "Usage: $0 COMMAND..."
[[ $(uname) == Linux && $EUID == 0 ]] ||
  fail 'This check needs Linux and root, to start a Docker engine in namespaces of its own.'
unshare --net --mount --pid --fork true ||
  fail 'This check needs to create namespaces, which this machine forbids. Run it on a virtual or physical machine.'

docker=$(bash "$(dirname "$0")/docker.sh")
scratch=$(mktemp -d /tmp/isolated-XXXXXX)
chmod 711 "$scratch"
# It runs in the background so that a signal to this script is handled at once.
env --default-signal unshare --net --mount --pid --mount-proc --kill-child \
  "$docker/usr/bin/tini-static" -- bash "$0" --inside "$docker" "$scratch" "$@" <&0 &
namespaces=$!
trap clean_up EXIT
trap 'trap "" HUP INT TERM; exit 130' HUP INT TERM
wait "$namespaces"
