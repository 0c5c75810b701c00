#!/usr/bin/env bash
# Installs the AWS SAM CLI in a virtual environment. Prints its folder.
source "$(dirname "$0")/install.sh"

install_sam() {
  python3 -m venv . || fail 'The SAM CLI needs Python 3.10 or later, with its venv module.'
  # Python compiles the few modules that `sam local invoke` loads when it first runs.
  bin/pip install --quiet --disable-pip-version-check --no-compile aws-sam-cli==1.170.0
}

install_once sam install_sam
