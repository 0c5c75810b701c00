# shellcheck shell=bash
# Sourced by the scripts that install a tool for the checks. Nothing is installed outside .cache/tools.
set -euo pipefail
tools=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)/.cache/tools

fail() {
  echo "$*" >&2
  exit 1
}

# install_once NAME COMMAND...
# Runs COMMAND in the empty folder .cache/tools/NAME, and prints that folder's path. It runs again only if it did not
# finish, or if the calling script has changed since. What COMMAND prints goes to standard error.
install_once() {
  local name=$1 folder=$tools/$1 recipe
  shift
  recipe=$(sha256sum <"$0")
  mkdir -p "$tools"
  (
    flock 9
    if [[ -f $folder/.installed && $(<"$folder/.installed") == "$recipe" ]]; then exit; fi
    echo "Installing $name in $folder"
    trap '[[ $? == 0 ]] || echo "Could not install $name."' EXIT
    rm -rf "$folder"
    mkdir "$folder"
    cd "$folder"
    "$@" 9>&-
    echo "$recipe" >"$folder/.installed"
  ) 9>"$folder.lock" >&2
  echo "$folder"
}

# unpack_debian PACKAGE...
# Unpacks Debian packages, without their dependencies, in the current folder. The machine's own packages and package
# lists stay as they are, so it does not matter if it has another version of the same program.
unpack_debian() {
  command -v apt-get >/dev/null || fail "This check unpacks Debian's packages ($*), so it needs Debian 12."
  local apt=(apt-get -qq -o "Dir::State::Lists=$PWD/.apt" -o "Dir::Cache=$PWD/.apt" -o APT::Sandbox::User="$(id -un)")
  local package
  mkdir -p .apt/partial
  "${apt[@]}" update
  (cd .apt && "${apt[@]}" download "$@")
  for package in .apt/*.deb; do dpkg -x "$package" .; done
  rm -rf .apt
}

# install_conda PACKAGE...
# Makes the current folder an environment with these packages from conda-forge.
install_conda() {
  command -v micromamba >/dev/null || fail "This check installs packages from conda-forge ($*), so it needs micromamba."
  micromamba create --yes --quiet --prefix "$PWD" --override-channels --channel conda-forge "$@"
}

# install_python REQUIREMENT...
# Makes the current folder a virtual environment, with these packages from PyPI.
install_python() {
  python3 -m venv . || fail "This check installs Python packages ($*), so it needs Python 3 with its venv module."
  # Python compiles the few modules that are used when it first loads them.
  bin/pip install --quiet --disable-pip-version-check --no-compile "$@"
}
