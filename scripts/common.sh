# Shared by the scripts beside it.
# shellcheck shell=bash

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit 1
PATH="$PATH:$HOME/.cargo/bin"
export LONGPOLE_TEST_TOOLS="$PWD/target/test-tools"

fail() {
    echo "$0: $*" >&2
    exit 1
}

# Installs those of the given Debian packages that are missing.
need_packages() {
    command -v apt-get >/dev/null || fail "this script installs with apt. Install the equivalents of: $*"
    local missing=() package sudo=()
    for package in "$@"; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || sudo=(sudo)
    echo "Installing ${missing[*]}" >&2
    "${sudo[@]}" apt-get update -qq
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Installs a package only if the command is missing, from wherever it might have come.
need_command() {
    command -v "$1" >/dev/null || need_packages "${2:-$1}"
}

# An environment cannot be moved, so a file says that it is whole.
from_conda_forge() {
    local folder=$1
    shift
    [[ -f $folder/installed ]] && return
    command -v micromamba >/dev/null || fail "micromamba is needed, to install from conda-forge: $*"
    rm -rf "$folder"
    micromamba create --quiet --yes --prefix "$folder" --override-channels --channel conda-forge "$@"
    touch "$folder/installed"
}

need_rust() {
    command -v cargo >/dev/null || fail "Rust 1.95 or later is needed. Install it with rustup"
    need_command cc build-essential
}
