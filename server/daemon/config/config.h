/* What `fedagg serve` was told. Durations are in nanoseconds, and sizes in bytes. */
#pragma once

#include "core/log.h"
#include "fedagg/kernel.h"
#include "server/base/cost/meter.h"
#include "server/base/options/options.h"
#include "server/base/options/values.h"
#include "server/daemon/config/upstream.h"

#define FA_LEAST_BUDGET FA_MIB

typedef enum {
    FA_DURABLE_UPDATE, /* a receipt means that the update is on disk */
    FA_DURABLE_ROUND,  /* only published versions are */
} fa_durability;

typedef enum {
    FA_MODE_SYNC,
    FA_MODE_ASYNC, /* an update may have trained on an older version */
} fa_mode;

/* How updates are measured for the page. */
typedef enum {
    FA_NORMS_OFF,
    FA_NORMS_SAMPLED,
    FA_NORMS_EXACT,
} fa_norms;

typedef struct {
    const char *name;               /* fixed for the run, and the rest adjustable */
    double rate, beta1, beta2, tau; /* the first two are NaN where the optimiser has its own default */
    bool bias_correction;
} fa_optimizer_options;

typedef struct {
    bool on;
    const char *roster; /* a file of names, or NULL */
    uint64_t seed;
    double over_selection;
    uint64_t abandon_after;
} fa_cohort_options;

typedef struct {
    double noise, delta; /* fixed for the run; no noise means no privacy */
    double epsilon;
} fa_privacy_options;

typedef struct {
    /* Paths, each of which may be NULL. */
    const char *tls_cert, *tls_key, *client_ca, *identities, *metrics_token_file;
    fa_text_list relays; /* the common names that may send partial sums, where there are no identities */
    bool behind_ingress, share_records;
} fa_access_options;

/* When a cluster's leader compacts etcd's history. */
typedef struct {
    bool is_off;
    uint64_t growth; /* of etcd's database; 0: by whether etcd is shared */
} fa_compaction;

typedef struct {
    const char *endpoints; /* of etcd; NULL for a daemon on its own */
    const char *name, *advertise;
    const char *etcd_ca, *etcd_cert, *etcd_key; /* paths, or NULL */
    const char *etcd_user, *etcd_password_file; /* both or neither */
    fa_compaction compaction;
    uint64_t lease, away_limit;
} fa_cluster_options;

/* Sets of options, as server/daemon/config/remembered.h describes them. Both are NULL without a state
 * directory. */
typedef struct {
    struct json_t *given; /* to this start */
    struct json_t *kept;  /* those, and the ones that the directory remembers */
    bool is_inferred;     /* the directory has a run but no options.json, so its files were consulted */
    bool is_lenient;      /* it was begun without options.json: what a new one refuses gets a warning */
    bool has_own_end;     /* `fedagg run start` gave the run its --rounds, or it has been stopped */
} fa_remembered_options;

/* Whether every caller needs credentials. */
static inline bool fa_access_is_guarded(const fa_access_options *options)
{
    return options->identities || options->client_ca;
}

typedef struct {
    /* Fixed for the run. */
    const char *model; /* NULL to continue a stored run, or to wait for a client to supply one */
    const char *aggregator;
    double clip_norm, max_weight; /* 0: no limit */
    double staleness_exponent;
    fa_text_list freeze, local, statistics;
    fa_mode mode;
    fa_dtype accumulate;
    bool reproducible;

    fa_optimizer_options optimizer;
    fa_cohort_options cohort;
    fa_privacy_options privacy;

    /* Adjustable from one start to the next. */
    uint64_t rounds; /* 0: no end */
    uint64_t clients_per_round, min_clients;
    uint64_t round_timeout;
    uint64_t max_staleness;
    double trim_fraction;
    uint64_t byzantine;
    uint64_t krum_keep, population; /* 0: implied */
    uint64_t known_clients;         /* no option: the roster's length, or the configured size */
    uint64_t keep_versions;         /* 0: all */
    fa_text_list settings;          /* KEY=VALUE */
    uint64_t evaluate_every, evaluate_timeout;
    fa_goal keep_best;
    bool hold;
    uint64_t stop_after_stalled; /* 0: never */
    double min_improvement;

    /* Local to the process. */
    const char *state_dir;
    const char *listen, *http; /* `http` is NULL when that port is off */
    fa_access_options access;
    fa_cluster_options cluster;
    fa_upstream_options upstream;
    bool insecure, exit_when_done, check;
    fa_durability durability;
    uint64_t memory_budget;
    uint64_t disk_budget; /* 0: half of the space that is free at start */
    uint64_t threads;
    uint64_t max_connections;
    uint64_t idle_timeout;
    fa_backend kernel_backend;
    fa_meter_options meter;
    fa_norms norms;
    fa_log_level log_level;
    fa_log_format log_format;
    fa_option_file file;
    fa_text_list reset;
    fa_remembered_options remembered;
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
