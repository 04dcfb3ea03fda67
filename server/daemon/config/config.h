/* All the options of `fedagg serve` and `fedagg plan`. Each layer declares the options that it needs,
 * and fa_config puts them together. Durations are in nanoseconds, and sizes in bytes.
 *
 * The command owns the one fa_config, and completes it on the main thread. It does not change once the
 * daemon has started, so any thread may read it. */
#pragma once

#include "core/log.h"
#include "server/api/access/options.h"
#include "server/base/cost/meter.h"
#include "server/base/options/options.h"
#include "server/cluster/options.h"
#include "server/relay/options.h"
#include "server/run/options/options.h"

#define FA_LEAST_BUDGET FA_MIB

/* What follows from --memory-limit, whatever the model. shares.h works it out. */
typedef struct {
    uint64_t limit;                                    /* the option, or its default */
    uint64_t window;                                   /* the pager's */
    uint64_t max_calls;                                /* 0: no limit */
    uint64_t message_quota, held_quota, most_unpacked; /* the transport's */
    bool has_default_threads, has_default_budget, has_default_connections;
} fa_shares;

typedef struct {
    fa_run_options run;        /* for the first run, and as the defaults of later ones */
    const char *listen, *http; /* `http` is NULL when that port is off */
    fa_access_options access;
    fa_cluster_options cluster;
    fa_upstream_options upstream;
    bool insecure;
    bool check; /* only for `serve` */
    bool json;  /* only for `plan` */
    uint64_t max_connections;
    uint64_t idle_timeout;
    fa_meter_options meter;
    fa_log_level log_level;
    fa_log_format log_format;
    fa_option_file file;
    fa_shares shares;

    /* No flag gives these. fa_recall_options finds them in the state directory. */
    bool is_inferred; /* it has a run but no options.json, so the run's files were consulted */
    bool has_own_end; /* `fedagg run start` gave the run its --rounds, or the run has been stopped */
} fa_config;

/* Both fill in a zeroed fa_config. `plan` requires only the model, so it may leave `state_dir` NULL and the
 * counts of clients 0. */
extern const fa_syntax fa_serve_syntax, fa_plan_syntax;

/* Whether a flag, a variable or the file gave that option. One that is only remembered was not given. */
bool fa_config_has(const fa_config *config, const char *option);

/* Whether `fedagg run start` takes the option: it concerns the run, and names no file on the server. */
bool fa_is_run_option(const fa_option *option);

/* The last step of parsing each: they work out implied defaults, and check the options against each other. */
bool fa_config_finish_serve(void *settings, fa_error *err);
bool fa_config_finish_plan(void *settings, fa_error *err);
