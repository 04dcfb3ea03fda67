/* What `fedagg serve` was told. Durations are in nanoseconds, and sizes in bytes. */
#pragma once

#include "core/log.h"
#include "server/api/access/options.h"
#include "server/base/cost/meter.h"
#include "server/base/options/options.h"
#include "server/cluster/options.h"
#include "server/relay/options.h"
#include "server/run/options/options.h"

#define FA_LEAST_BUDGET FA_MIB

typedef struct {
    fa_run_options run;        /* for the first run, and as the defaults of later ones */
    const char *listen, *http; /* `http` is NULL when that port is off */
    fa_access_options access;
    fa_cluster_options cluster;
    fa_upstream_options upstream;
    bool insecure, check;
    uint64_t max_connections;
    uint64_t idle_timeout;
    fa_meter_options meter;
    fa_log_level log_level;
    fa_log_format log_format;
    fa_option_file file;
} fa_config;

/* What `fedagg plan` was told: serve's options, of which only the model is required. */
typedef struct {
    fa_config config; /* `state_dir` may be NULL, and the client counts 0 */
    bool json;
} fa_plan_config;

/* These fill in a zeroed fa_config and a zeroed fa_plan_config. */
extern const fa_syntax fa_serve_syntax, fa_plan_syntax;

/* Whether a flag, a variable or the file gave that option. One that is only remembered was not given. */
bool fa_config_has(const fa_config *config, const char *option);

/* The last step of parsing each: they work out implied defaults, and check the options against each other. */
bool fa_config_finish_serve(void *settings, fa_error *err);
bool fa_config_finish_plan(void *settings, fa_error *err);

/* The `apply` of fa_daemon_hooks, whose context is the daemon's fa_config. */
bool fa_config_apply_for_run(const void *daemon, const json_t *texts, const json_t *fixed,
                             fa_run_options *options, fa_error *err);
