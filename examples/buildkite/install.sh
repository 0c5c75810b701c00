#!/bin/bash
# Fences the Buildkite agent. Run it as root, once idlefence's agent and Buildkite's package are installed and set up.
set -euo pipefail
cd "$(dirname "$0")"

for hook in environment pre-exit; do
  target=/etc/buildkite-agent/hooks/$hook
  if [[ ! -e $target ]]; then
    install -D -m 755 "$hook" "$target"
  elif ! grep -q idlefence "$target"; then
    echo "$target is your own hook. Add the last line of $PWD/$hook to it, and run this again." >&2
    exit 1
  fi
done

install -D -m 644 -t /etc/systemd/system/buildkite-agent.service.d idlefence.conf
systemctl daemon-reload
systemctl enable buildkite-agent
systemctl restart --no-block buildkite-agent
