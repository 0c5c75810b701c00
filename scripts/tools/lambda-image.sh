#!/usr/bin/env bash
# Builds the files of an image for `sam local invoke --invoke-image`, for machines that cannot pull AWS's own. It has
# Node 24 and Lambda's runtime client where AWS's image has them. Prints the folder that holds image.tar.
source "$(dirname "$0")/install.sh"

NODE=24.16.0
RUNTIME_CLIENT=4.0.2
# Lambda's runtime includes the AWS SDK, so the CDK's NodejsFunction leaves it out of a handler's bundle.
SDK=(@aws-sdk/client-dynamodb@3.1189.0 @aws-sdk/util-dynamodb@3.996.10)

build_runtime() {
  local node=$PWD/node
  micromamba create --yes --quiet --prefix "$node" --override-channels -c conda-forge "nodejs=$NODE"
  mkdir -p root/var/runtime
  echo '{}' >root/var/runtime/package.json
  # The client's native part is compiled against this Node's own headers, which node-gyp would otherwise download.
  PATH=$node/bin:$PATH CPATH=$node/include npm_config_nodedir=$node \
    npm install --prefix root/var/runtime --ignore-scripts=false --no-audit --no-fund --loglevel=error \
    "aws-lambda-ric@$RUNTIME_CLIENT" "${SDK[@]}"
}

build_image() {
  local program library
  for program in micromamba cmake g++ make xz; do
    command -v "$program" >/dev/null || fail "Building Lambda's runtime client needs $program."
  done
  build_runtime

  install -D node/bin/node root/var/lang/bin/node
  # SAM adds its emulator of Lambda to the image with sh, mv and chmod.
  for program in sh mv chmod; do install -D "/bin/$program" "root/bin/$program"; done
  for library in $(ldd node/bin/node root/bin/* | grep -o '/[^ ]*\.so[^ ]*' | sort -u); do
    if [[ $library == "$PWD"/node/* ]]; then
      install -D "$library" "root/var/lang/lib/${library##*/}"
    else
      install -D "$library" "root$library"
    fi
  done
  mkdir -m 1777 root/tmp

  # SAM's emulator starts this file. The flags are those with which Lambda turns off Node's experimental features.
  cat >root/var/runtime/bootstrap <<'END'
#!/bin/sh
export LAMBDA_TASK_ROOT=/var/task LAMBDA_RUNTIME_DIR=/var/runtime NODE_PATH=/var/runtime/node_modules
export AWS_EXECUTION_ENV=AWS_Lambda_nodejs24.x
exec /var/lang/bin/node --no-experimental-require-module --no-experimental-detect-module \
  /var/runtime/node_modules/aws-lambda-ric/index.mjs
END
  chmod +x root/var/runtime/bootstrap

  tar -C root -cf image.tar .
  echo "Node $(node/bin/node --print process.versions.node), aws-lambda-ric $RUNTIME_CLIENT" >versions.txt
  rm -rf node root
}

install_once lambda-image build_image
