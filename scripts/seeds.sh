# For the scripts that run seeded tests against real daemons and a real etcd. Source it after lib.sh.
# shellcheck shell=bash
# shellcheck disable=SC2034 # the callers read what these functions set

# read_seeds DEFAULT_LAST [FIRST [LAST]]: sets FIRST_SEED and LAST_SEED, or ends the script with its usage.
read_seeds() {
    local default_last=$1
    shift
    FIRST_SEED=${1:-1} LAST_SEED=${2:-${1:-$default_last}}
    if [[ ! $* =~ ^([0-9]+( [0-9]+)?)?$ ]] || ((10#$FIRST_SEED > 10#$LAST_SEED)); then
        usage
        [[ $1 == -h || $1 == --help ]] || exit 2
        exit
    fi
}

# Installs etcd and the Python packages, and sets FEDAGG_BUILD and JOBS unless they are set already.
prepare_seeded_tests() {
    need_packages etcd-client
    need_servers etcd-server
    need_venv
    if [[ ! ${FEDAGG_BUILD-} ]]; then
        build_for_tests release fedagg fedagg-faulty
        export FEDAGG_BUILD=$ROOT/build-release
    fi
    JOBS=${JOBS:-$(($(nproc) < 6 ? 3 * $(nproc) : 16))}
}
