# What the scripts share. Sourcing this file stops a script at its first error, and sets ROOT.
# shellcheck shell=bash

set -euo pipefail

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
VENV=$ROOT/.venv
ML_VENV=$ROOT/.venv-ml # with PyTorch, Hugging Face's libraries and Flower
TOOLS=$ROOT/build-tools # programs for the tests that the system lacks
PATH=$PATH:$TOOLS/usr/bin:$TOOLS/conda/bin

BUILD_PACKAGES=(
    build-essential cmake ninja-build pkg-config protobuf-compiler protobuf-c-compiler
    libevent-dev libnghttp2-dev libprotobuf-c-dev libopenblas-dev libjansson-dev libxxhash-dev
    libssl-dev libyaml-dev libzip-dev zlib1g-dev
)

say() {
    printf '==> %s\n' "$*" >&2
}

die() {
    printf '%s: %s\n' "${0##*/}" "$*" >&2
    exit 1
}

have() {
    command -v "$1" >/dev/null
}

# Prints the comment that opens the calling script.
usage() {
    sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"
}

asks_for_help() {
    [[ " $* " =~ \ (-h|--help)\  ]]
}

# show_help COMMAND...: ends a script that passes its options to that command, and installs nothing. It prints
# the command's own help if an earlier run has installed the command, and otherwise the script's usage.
show_help() {
    if ! "$@" --help 2>/dev/null; then
        usage
        echo "After the first run, --help also lists the options."
    fi
    exit
}

as_root() {
    if ((EUID == 0)); then
        "$@"
    elif have sudo; then
        sudo "$@"
    else
        die "there is no sudo here; run this as root, then try again: $*"
    fi
}

# Whether a system without apt seems to have what a Debian package provides.
seems_present() {
    case $1 in
    build-essential) have cc ;;
    ninja-build) have ninja ;;
    protobuf-compiler) have protoc ;;
    protobuf-c-compiler) have protoc-gen-c ;;
    libevent-dev | libgfshare-dev | libnghttp2-dev | libprotobuf-c-dev | libssl-dev | libxxhash-dev | libzip-dev)
        pkg-config --exists "${1%-dev}"
        ;;
    libyaml-dev) pkg-config --exists yaml-0.1 ;;
    zlib1g-dev) pkg-config --exists zlib ;;
    lib*-dev) pkg-config --exists "${1:3:-4}" ;;
    etcd-client) have etcdctl ;;
    etcd-server) have etcd ;;
    groff-base) have groff ;;
    iproute2) have ip ;;
    systemd) have systemd-analyze ;;
    procps) have pgrep ;;
    python3-venv) python3 -c 'import ensurepip, venv' ;;
    dataset-*) [[ -d /usr/share/datasets/${1#dataset-} ]] ;;
    *) have "$1" ;;
    esac 2>/dev/null
}

is_installed() {
    if have apt-get; then
        [[ $(dpkg-query --show --showformat='${db:Status-Status} ' "$1" 2>/dev/null) =~ (^| )installed ]]
    else
        seems_present "$1"
    fi
}

apt_get() {
    as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 "$@" >&2
}

# need_packages DEBIAN_PACKAGE...: installs those that are missing.
need_packages() {
    local package missing=()
    for package in "$@"; do
        is_installed "$package" || missing+=("$package")
    done
    ((${#missing[@]} > 0)) || return 0
    have apt-get || die "install what your system has for these Debian packages, then try again: ${missing[*]}"

    say "Installing ${missing[*]}"
    # One unreachable source fails the update, though it is seldom the one that is needed.
    apt_get update || say "Some package lists are out of date; trying with the rest"
    apt_get install --yes --no-install-recommends "${missing[@]}"
}

# Debian's package is only unpacked, since installing it would start a service.
need_prometheus() (
    if have prometheus && have promtool; then exit; fi
    have apt-get || die "install Prometheus, then try again"
    say "Unpacking Prometheus in ${TOOLS##*/}"
    mkdir -p "$TOOLS"
    cd "$TOOLS"
    if ! apt-get -qq download prometheus 2>/dev/null; then
        apt_get update || say "Some package lists are out of date; trying with the rest"
        apt-get -qq download prometheus
    fi
    dpkg-deb --extract prometheus_*.deb .
    rm prometheus_*.deb
)

# Debian has neither grpcurl nor Kustomize. Without them, their few tests are skipped.
want_conda_tools() {
    if have grpcurl && have kustomize; then return; fi
    { have micromamba &&
        micromamba create --quiet --yes --prefix "$TOOLS/conda" --channel conda-forge grpcurl kustomize >&2; } ||
        say "grpcurl and kustomize cannot be had without micromamba and conda-forge, so their tests will be skipped"
}

# need_servers DEBIAN_PACKAGE...: as need_packages, for servers that the tests start themselves. Debian would
# start each one now and at every boot, so its service is masked meanwhile, and then left disabled. A server
# that was installed already is left as it is.
need_servers() {
    local package service status=0
    for package in "$@"; do
        if is_installed "$package" || ! have systemctl; then
            continue
        fi
        service=${package%-server}.service # etcd-server's is etcd
        as_root systemctl --quiet mask "$service"
        (need_packages "$package") || status=$?
        as_root systemctl --quiet unmask "$service"
        ((status == 0)) || return "$status"
        as_root systemctl --quiet disable "$service"
    done
    need_packages "$@"
}

# pip_setting VENV NAME: what pip's files or environment say, if anything.
pip_setting() {
    local section settings
    settings=$("$1/bin/python" -m pip config list)
    for section in :env: install global; do
        sed -n "s/^$section\.$2='\(.*\)'\$/\1/p" <<<"$settings"
    done | sed -n 1p
}

# uv_install VENV PIP_ARGUMENT...: several times as fast as pip. uv reads none of pip's settings, so it is
# given the index and the certificates, and this fails if pip has more than one index, or none.
uv_install() (
    local venv=$1 index certificates
    [[ ! $(pip_setting "$venv" extra-index-url)$(pip_setting "$venv" no-index) ]] || exit
    pip_install "$venv" --constraint "$ROOT/tests/requirements-ml.txt" uv || exit
    index=$(pip_setting "$venv" index-url)
    certificates=$(pip_setting "$venv" cert)
    [[ ! $index ]] || export UV_DEFAULT_INDEX=$index
    [[ ! $certificates ]] || export SSL_CERT_FILE=$certificates
    # A cache on the same file system lets uv link gigabytes that it would otherwise copy.
    trap 'rm -rf "$venv/uv-cache"' EXIT
    UV_HTTP_TIMEOUT=${UV_HTTP_TIMEOUT:-180} "$venv/bin/uv" pip install --quiet --python "$venv" \
        --cache-dir "$venv/uv-cache" "${@:2}"
)

pip_install() {
    "$1/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile "${@:2}"
}

# fill_venv FOLDER REQUIREMENTS: makes a virtualenv hold those packages, and clients/python in editable form.
fill_venv() {
    local venv=$1 wanted=$2 package=$ROOT/clients/python python=python3 sources
    # An editable install follows the package's code, but not its settings, the .proto, or a move of the checkout.
    sources=$(sha256sum "$wanted" "$package"/{pyproject.toml,hatch_build.py} "$ROOT/proto/fedagg/v1/fedagg.proto")
    if [[ -x $venv/bin/python && -f $package/src/fedagg/service.binpb ]] &&
        cmp --silent - "$venv/installed-from" <<<"$sources"; then
        return
    fi
    need_packages python3-venv
    if have apt-get; then
        python=/usr/bin/python3 # the one that python3-venv belongs to
    fi
    say "Installing Python packages in ${venv##*/}"
    [[ -x $venv/bin/pip ]] || "$python" -m venv "$venv"
    if ! uv_install "$venv" --requirement "$wanted" --editable "$package"; then
        say "Using pip, since uv could not do it"
        pip_install "$venv" --requirement "$wanted" --editable "$package"
    fi
    echo "$sources" >"$venv/installed-from"
}

need_venv() {
    fill_venv "$VENV" "$ROOT/tests/requirements.txt"
}

need_ml_venv() {
    fill_venv "$ML_VENV" "$ROOT/tests/requirements-ml.txt"
}

# Everything that the Python examples need, to be run by $ML_VENV/bin/python.
prepare_examples() {
    [[ ${FASHION_MNIST_DIR-} ]] || need_packages dataset-fashion-mnist
    need_ml_venv
    [[ ${FEDAGG_BINARY-} ]] || "$ROOT/scripts/build"
    export FEDAGG_BINARY=${FEDAGG_BINARY:-$ROOT/build/fedagg}
    export FLWR_TELEMETRY_ENABLED=0 FLWR_DISABLE_UPDATE_CHECK=1
}

# configure FOLDER [CMAKE_OPTION...], where FOLDER is relative to ROOT.
configure() {
    local folder=$ROOT/$1
    shift
    # CMake refuses a folder that was configured before the checkout moved.
    if [[ -f $folder/CMakeCache.txt ]] &&
        ! grep -qxF "CMAKE_HOME_DIRECTORY:INTERNAL=$ROOT" "$folder/CMakeCache.txt"; then
        rm -r "$folder/CMakeCache.txt" "$folder/CMakeFiles"
    fi
    cmake -S "$ROOT" -B "$folder" -G Ninja --log-level=WARNING "$@" >/dev/null
}

# compile FOLDER [NINJA_TARGET...]: shows progress on a terminal, and only trouble elsewhere.
compile() {
    say "Building in $1/"
    if [[ -t 2 ]]; then
        ninja -C "$ROOT/$1" "${@:2}" >&2
    else
        ninja -C "$ROOT/$1" "${@:2}" | sed -E '/^\[[0-9]+\/[0-9]+\] /d; /^ninja: (Entering|no work)/d' >&2
    fi
}

# build_for_tests release|asan|tsan|tidy [NINJA_TARGET...]: builds in build-NAME/, with warnings as errors.
build_for_tests() {
    local -A sanitizers=([release]='' [asan]='address,undefined' [tsan]='thread' [tidy]='')
    need_packages "${BUILD_PACKAGES[@]}" libcmocka-dev libgfshare-dev
    configure "build-$1" -DFEDAGG_TESTS=ON -DFEDAGG_WERROR=ON -DFEDAGG_SANITIZE="${sanitizers[$1]}"
    compile "build-$1" "${@:2}"
}

# check_names "ALL NAMES" [NAME...]: ends the script with its usage unless each name is among them.
check_names() {
    local name
    for name in "${@:2}"; do
        if [[ " $1 " != *" $name "* ]]; then
            usage
            [[ $name == -h || $name == --help ]] || exit 2
            exit
        fi
    done
}

# run_steps KIND "ALL NAMES" [NAME...]: calls KIND_NAME for each name given, or for all. A failure ends its own
# step and fails the script, but the other steps still run.
run_steps() {
    local kind=$1 all=$2 name names=("${@:3}") failed=() started status
    check_names "${@:2}"
    ((${#names[@]} > 0)) || read -ra names <<<"$all"
    for name in "${names[@]}"; do
        say "Running $kind $name"
        started=$SECONDS
        # Not `step || ...`, within which bash would ignore errors.
        set +e
        (
            set -e
            "${kind}_$name"
        )
        status=$?
        set -e
        ((status == 0)) || failed+=("$name")
        say "The $kind $name took $((SECONDS - started)) s"
    done
    ((${#failed[@]} == 0)) || die "failed: ${failed[*]}"
    say "Passed: ${names[*]}"
}
