# shellcheck shell=bash
# Shared by the scripts in this folder. Sourcing it moves to the root of the checkout.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# Downloaded kernels and tools, kept between runs.
cache=${XDG_CACHE_HOME:-$HOME/.cache}/sandgate-ci
mkdir -p "$cache"

# Removed when the script ends.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# With these arguments, the png example, the case studies and the emulated suite share their dependencies.
# shellcheck disable=SC2034 # for those scripts
shared_release=(--release --package sandgate --features 'sandgate/async,sandgate/cbor')

# optimise_at LEVEL: shortens a release build whose speed decides nothing.
optimise_at() {
    export CARGO_PROFILE_RELEASE_OPT_LEVEL=$1 CARGO_PROFILE_RELEASE_DEBUG=false
}

step() {
    printf '\n==> [%ds] %s\n' "$SECONDS" "$*"
}

# Prints a command as a step, then runs it.
run() {
    step "$@"
    "$@"
}

fail() {
    echo "error: $*" >&2
    exit 1
}

# Installs nightly Rust and the named components of it, if they are missing.
install_nightly() {
    local component
    rustup run nightly rustc -V >/dev/null 2>&1 ||
        run rustup toolchain install nightly --profile minimal
    for component; do
        rustup +nightly component list --installed | grep "^$component" >/dev/null ||
            run rustup +nightly component add "$component"
    done
}

install_target() {
    [ -d "$(rustc --print target-libdir --target "$1")" ] || run rustup target add "$1"
}

apt_get() {
    local sudo=()
    [ "$(id -u)" -eq 0 ] || sudo=(sudo)
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get -qq -o DPkg::Lock::Timeout=300 "$@"
}

# Installs those of the named Debian packages that are missing.
apt_install() {
    local package missing=()
    for package; do
        [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] ||
            missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    step "installing ${missing[*]}"
    apt_get update
    apt_get install -y --no-install-recommends "${missing[@]}" >/dev/null
}
