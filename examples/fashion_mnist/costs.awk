# Sums up a daemon's /metrics: the time of each phase, and the bytes of each kind of call.

function label(name) {
    match($0, name "=\"[^\"]*")
    return substr($0, RSTART + length(name) + 2, RLENGTH - length(name) - 2)
}

/^fedagg_phase_wall_seconds_sum/ { wall[label("phase")] += $NF }
/^fedagg_phase_wall_seconds_count/ { count[label("phase")] += $NF }
/^fedagg_request_bytes_sum/ { bytes[label("call") " " label("kind")] += $NF }
/^fedagg_request_bytes_count/ { calls[label("call") " " label("kind")] += $NF }

END {
    printf "%-28s %8s %14s\n", "phase", "count", "mean latency"
    fflush()
    for (phase in count) {
        printf "%-28s %8d %11.3f ms\n", phase, count[phase], 1000 * wall[phase] / count[phase] | "sort"
    }
    close("sort")

    printf "\n%-28s %8s %14s %14s\n", "bytes", "calls", "mean", "total"
    fflush()
    for (kind in calls) {
        printf "%-28s %8d %14.0f %14.0f\n", kind, calls[kind], bytes[kind] / calls[kind], bytes[kind] | "sort"
    }
    close("sort")
}
