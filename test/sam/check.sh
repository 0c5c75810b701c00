#!/usr/bin/env bash
# `npm run test:sam`: installs the SAM CLI, an image and a user's CDK app, and runs real-sam.ts beside a Docker engine.
set -euo pipefail
cd "$(dirname "$0")/../.."

app=$(mktemp -d)
# The launcher passes a signal on, so it may come twice. The second must not cut the clean-up short.
trap 'trap "" INT TERM; wait; rm -rf "$app"' EXIT

# As a user does it: the package comes from `npm pack`, and the project is outside the checkout.
install_app() {
  local name packages=()
  for name in aws-cdk aws-cdk-lib constructs esbuild; do
    packages+=("$name@$(node --print "require('./node_modules/$name/package.json').version")")
  done
  cp test/sam/user/* "$app"
  packages+=("./$(npm pack --silent --pack-destination "$app")")
  (cd "$app" && echo '{}' >package.json && npm install --prefer-offline --no-audit --no-fund --silent "${packages[@]}")
}

# The image takes longest, so the rest is installed meanwhile.
bash scripts/tools/lambda-image.sh >/dev/null &
SAM_FOLDER=$(bash scripts/tools/sam.sh)
install_app
wait $!
IMAGE_FOLDER=$(bash scripts/tools/lambda-image.sh)

export SAM_FOLDER IMAGE_FOLDER USERS_APP=$app
bash scripts/tools/isolated.sh vitest run --config test/sam/vitest.config.ts "$@"
