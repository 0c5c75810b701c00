#!/bin/bash
# Usage: install.sh RUNNERS_URL LABEL[,LABEL...] [RUNNER_GROUP_ID] <TOKEN
# Runs the GitHub Actions runner under idlefence. Run it as root, once idlefence's agent is installed and the runner is
# unpacked in /opt/actions-runner. Do not run the runner's own config.sh or svc.sh.
set -euo pipefail
cd "$(dirname "$0")"

refuse() {
  echo "$1" >&2
  exit 2
}

[[ ${1:-} == http*/actions/runners && -n ${2:-} && ${3:-1} =~ ^[0-9]+$ ]] ||
  refuse 'Usage: install.sh https://api.github.com/orgs/ORG/actions/runners LABEL[,LABEL...] [RUNNER_GROUP_ID] <TOKEN'
[[ -x /opt/actions-runner/run.sh ]] || refuse 'Unpack the runner in /opt/actions-runner first.'
token=$(cat)
[[ -n $token ]] || refuse 'Give a token that may manage self-hosted runners on stdin.'

id runner >/dev/null 2>&1 || useradd --create-home --user-group runner
usermod --append --groups idlefence runner
chown -R runner: /opt/actions-runner

install -d -m 700 /etc/github-runner
printf '%s\n' "$token" >/etc/github-runner/token
printf '%s\n' "GITHUB_RUNNERS_URL=$1" "GITHUB_RUNNER_LABELS=$2" "GITHUB_RUNNER_GROUP_ID=${3:-1}" >/etc/github-runner/settings
install -D -m 755 -t /usr/local/lib/github-runner supervise.mjs job-started.sh job-completed.sh
install -m 644 github-runner.service /etc/systemd/system
systemctl daemon-reload
systemctl enable github-runner
systemctl restart --no-block github-runner
