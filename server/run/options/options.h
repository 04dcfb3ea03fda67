/* The options of one run. Durations are in nanoseconds, and sizes in bytes.
 *
 * The daemon fills them in, and each run works on a copy of its own. Every copy borrows its texts, from the
 * daemon's configuration or from the run's stored options. The functions here keep no state, so any thread
 * may call them. */
#pragma once

#include <jansson.h>

#include "server/aggregate/options/options.h"
#include "server/base/options/options.h"
#include "server/model/schema.h"
#include "server/round/cohort/options.h"

typedef enum {
    FA_DURABLE_UPDATE, /* a receipt means that the update is on disk */
    FA_DURABLE_ROUND,  /* only published versions are */
} fa_durability;

/* Sets of options, as remembered.h describes them. Both are NULL without a state directory. */
typedef struct {
    json_t *given;   /* what this start was given */
    json_t *kept;    /* the same, with what the directory remembers */
    bool is_lenient; /* the directory was begun without options.json, so some refusals are only warnings */
    bool is_partial; /* a cluster stores the rest, and checks them together once the replica has joined */
} fa_remembered_options;

typedef struct fa_run_options fa_run_options;

/* When a run's needs are checked. */
typedef enum {
    FA_RUN_NEW,      /* nothing of it is stored yet */
    FA_RUN_LOADING,  /* it has begun, and its arrays are about to be allocated */
    FA_RUN_LOADED,   /* it is about to start, with the options that admins have changed */
    FA_RUN_ADJUSTED, /* an admin wants to change its options */
} fa_run_moment;

/* What a run needs from the daemon, which alone knows all the options. Any thread may use it. */
typedef struct {
    /* The table of options. Each row that is fixed or adjustable fills a field of an fa_run_options. */
    const fa_syntax *syntax;
    /* Fails with FA_LIMIT_EXCEEDED if the limits of the process are too low for a run of that model.
     * Otherwise it sets the pager's allowance for that run. It is NULL where no run will be served, as in
     * `fedagg verify`. */
    bool (*check_resources)(const void *context, const fa_run_options *options, const fa_schema *schema,
                            fa_run_moment moment, fa_error *err);
    /* Lays an admin's NAME=VALUE texts over `options`, and checks the result as `serve` checks its flags.
     * `fixed` has the fixed options of a run that has begun, and is NULL if it has no model yet. */
    bool (*apply)(const void *context, const json_t *texts, const json_t *fixed, bool is_new,
                  fa_run_options *options, fa_error *err);
    const void *context;
} fa_daemon_hooks;

struct fa_run_options {
    const char *model; /* NULL to continue a stored run, or to wait for a client to supply one */
    const char *state_dir;
    fa_aggregate_options aggregate;
    fa_cohort_options cohort;
    bool hold;
    uint64_t rounds; /* 0: no end */
    bool exit_when_done;
    uint64_t round_timeout;
    uint64_t keep_versions; /* 0: all */
    fa_text_list settings;  /* KEY=VALUE */

    uint64_t evaluate_every, evaluate_timeout;
    fa_goal keep_best;
    uint64_t stop_after_stalled; /* 0: never */
    double min_improvement;

    fa_durability durability;
    uint64_t memory_limit; /* 0: it follows the machine */
    uint64_t memory_budget;
    uint64_t disk_budget; /* 0: half of the space that is free at start */
    fa_text_list reset;

    /* No flag gives these. The daemon works them out. */
    uint64_t header_overdraft;     /* for the staging budget; 0: the most */
    uint64_t spare_names;          /* for the round's rules */
    bool keeps_activity;           /* there is a dashboard to show it */
    const fa_text_list *inherited; /* the fixed options that the run may have from elsewhere, or NULL */
    fa_remembered_options remembered;
    fa_daemon_hooks daemon;
};

/* Works out the implied defaults, and checks the options against each other. */
bool fa_run_options_finish(fa_run_options *options, fa_error *err);

/* An option that cannot be combined with some other, and the reason. */
typedef struct {
    bool applies;
    const char *other, *reason;
} fa_conflict;

/* Fails with the first of the rows that applies to `option`. */
bool fa_conflicts_check(const char *option, const fa_conflict *rows, size_t count, fa_error *err);

/* Some options have an effect only together with certain others, such as --byzantine with a Krum rule. */
typedef struct {
    const char *option;
    bool has_effect;
    bool needs_adjustable; /* the others are adjustable, so a replica may get them from its cluster */
    const char *needs;     /* those others, or NULL if the option's own module refuses it, with more detail */
} fa_dependency;

fa_dependency fa_dependency_of(const fa_run_options *options, const char *option);
/* Fails if the option has no effect. Call it for an option that a user has just given. */
bool fa_dependency_check(fa_dependency row, fa_error *err);
/* Fails if the rule must know how many clients there are, and no option says. */
bool fa_run_options_check_population(const fa_run_options *options, fa_error *err);
