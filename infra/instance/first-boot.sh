#!/bin/bash
# Starts the worker, the agent or both, from the construct's user data. That has put `start` and perhaps `files` beside
# this script for the worker, and `start-agent` and perhaps `agent-files` for the agent.
set -euo pipefail
cd "$(dirname "$0")"
root=${DESTDIR:-}

group_of() {
  aws autoscaling describe-auto-scaling-instances --instance-ids "$1" \
    --query 'AutoScalingInstances[].AutoScalingGroupName' --output text
}

if [[ ${1:-} == --find-group ]]; then
  instance=$(cloud-init query instance_id)
  tries=0
  # Auto Scaling may not list a new instance yet, and throttles a fleet that starts all at once.
  until group=$(group_of "$instance") && [[ -n $group ]]; do
    if ((++tries == 60)); then
      echo "idlefence: Auto Scaling names no group for $instance. Can this subnet reach its API?" >&2
      exit 1
    fi
    sleep $((5 + RANDOM % 10))
  done
  for script in start start-agent; do
    [[ -f $script ]] || continue
    echo "export IDLEFENCE_GROUP=${group@Q}" | cat - "$script" >with-group
    mv with-group "$script"
  done
fi

if [[ -f start-agent ]]; then
  install -m 644 start-agent "$root/etc/idlefence/start-agent"
  # The agent runs as root, so its files are kept apart from those that jobs may change.
  install -d "$root/opt/idlefence"
  if [[ -d agent-files ]]; then cp -R agent-files/. "$root/opt/idlefence"; fi
  systemctl start --no-block idlefence-agent.service
fi

if [[ -f start ]]; then
  install -m 644 start "$root/etc/idlefence/start"
  if [[ -d files ]]; then cp -R files/. "$root/var/lib/idlefence"; fi
  chown -R idlefence: "$root/var/lib/idlefence"
  # The unit waits for the user data to end, so the user data must not wait for the unit.
  systemctl start --no-block idlefence.service
fi
