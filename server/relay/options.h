/* The options that make a daemon a relay, and say how it reaches its parent. They borrow their texts, and do
 * not change once the daemon has started, so any thread may read them. */
#pragma once

#include "server/base/options/values.h"

struct fa_run_options;

/* Each may be NULL. */
typedef struct {
    const char *address, *credentials, *key, *name, *ca;
} fa_upstream_options;

static inline bool fa_has_parent(const fa_upstream_options *options)
{
    return options->address || options->credentials;
}

/* Checks these options against each other. */
bool fa_relay_check_options(const fa_upstream_options *upstream, fa_error *err);

/* Refuses the options of a run that a relay cannot support. */
bool fa_relay_check_conflicts(const struct fa_run_options *config, fa_error *err);

/* The fixed options that a relay's run.json has from its parent. */
extern const fa_text_list fa_relay_inherited;
