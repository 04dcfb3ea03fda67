# Commands that run in the background, with their output held back until it is asked for. It needs lib.sh.
# shellcheck shell=bash

declare -A JOB_PIDS

# Call this once, before start_job. No job outlives the script.
allow_jobs() {
    JOB_FOLDER=$(mktemp -d)
    trap stop_jobs EXIT
}

# start_job NAME COMMAND...
start_job() {
    local record=$JOB_FOLDER/$1
    : >"$record.log"
    (
        "${@:2}"
        touch "$record.passed" # not reached after an error
    ) </dev/null &>>"$record.log" &
    JOB_PIDS[$1]=$!
}

# finish_job NAME: shows its output until it ends, and fails if it did. Unlike `wait`, it works in a subshell.
finish_job() {
    tail --lines=+1 --follow --sleep-interval=0.1 --pid="${JOB_PIDS[$1]}" "$JOB_FOLDER/$1.log"
    [[ -e $JOB_FOLDER/$1.passed ]]
}

# A process is frozen first, so that it starts no more children.
kill_tree() {
    local child
    kill -STOP "$1" || return 0
    for child in $(pgrep --parent "$1"); do
        kill_tree "$child"
    done
    kill -KILL "$1" || true
}

stop_jobs() {
    local pid
    for pid in $(jobs -pr); do
        kill_tree "$pid"
        wait "$pid" || true
    done 2>/dev/null
    rm -r "$JOB_FOLDER"
}
