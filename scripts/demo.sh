# What scripts/demo and scripts/demo-cluster share. Source lib.sh first, and set RUN to the folder for results.
# shellcheck shell=bash

SITES=10
ROUNDS=10
BIN=${FEDAGG_BUILD:-$ROOT/build}
export OPENBLAS_NUM_THREADS=1

declare -A running=() # process ids by name

stop_all() {
    if ((${#running[@]} > 0)); then
        kill "${running[@]}" 2>/dev/null || true
        kill -CONT "${running[@]}" 2>/dev/null || true
        wait
    fi
}

# start NAME COMMAND...: runs it in the background, with its errors in logs/NAME.log.
start() {
    "${@:2}" 2>>"$RUN/logs/$1.log" &
    running[$1]=$!
}

# reap NAME: waits for it, and ends the demo unless it succeeded.
reap() {
    local status=0
    wait "${running[$1]}" || status=$?
    unset "running[$1]"
    if ((status != 0)); then
        tail -n 5 "$RUN/logs/$1.log" >&2
        die "$1 failed with status $status; its log is $RUN/logs/$1.log"
    fi
}

# Only a site or the watcher may end.
reap_ended() {
    local name
    for name in "${!running[@]}"; do
        if ! kill -0 "${running[$name]}" 2>/dev/null; then
            reap "$name"
            [[ $name == site-* || $name == watcher ]] || die "$name stopped early; its log is $RUN/logs/$name.log"
        fi
    done
}

# await WHAT COMMAND...: repeats the command until it succeeds.
await() {
    local deadline=$((SECONDS + 300))
    until "${@:2}"; do
        reap_ended
        ((SECONDS < deadline)) || die "gave up waiting for $1; see $RUN/logs"
        sleep 0.05
    done
}

prepare() {
    [[ ${FASHION_MNIST_DIR-} ]] || need_packages dataset-fashion-mnist
    [[ ${FEDAGG_BUILD-} ]] || "$ROOT/scripts/build"
    mkdir -p "$RUN"
    exec 9>"$RUN/lock"
    flock --nonblock 9 || die "another demo is running in $RUN"
    rm -rf "$RUN/state" "$RUN/logs" "$RUN/model.safetensors"
    mkdir "$RUN/logs"
    "$BIN/fedagg-fashion-mnist" init "$RUN/initial.safetensors"
}

# start_daemon NAME OPTION...
start_daemon() {
    start "$1" "$BIN/fedagg" serve --model "$RUN/initial.safetensors" --rounds $ROUNDS \
        --clients-per-round $SITES --keep-versions 0 "${@:2}" >>"$RUN/logs/$1.log"
}

# start_training ADDRESS
start_training() {
    local site
    for ((site = 1; site <= SITES; site++)); do
        start "site-$site" "$BIN/fedagg-fashion-mnist" train "$1" $site $SITES >>"$RUN/logs/site-$site.log"
    done
    start watcher "$BIN/fedagg-fashion-mnist" watch "$1"
}

finish_training() {
    while [[ ${!running[*]} =~ site-|watcher ]]; do
        sleep 0.1
        reap_ended
    done
}
