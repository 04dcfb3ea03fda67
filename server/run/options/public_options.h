/* The options that say how updates become a version, and how private they are. Status shows them to
 * every caller, so that a site can check what it takes part in. No path or secret is among them.
 *
 * An fa_public_options points into itself, so it must not be copied. Any thread may fill one of its
 * own. */
#pragma once

#include "rpc/aggregator.h"
#include "server/run/options/options.h"

enum {
    FA_MAX_PUBLIC_OPTIONS = 32
};

typedef struct {
    size_t count;
    Fedagg__V1__Status__SettingsEntry *list[FA_MAX_PUBLIC_OPTIONS]; /* for Status.settings */
    Fedagg__V1__Status__SettingsEntry entries[FA_MAX_PUBLIC_OPTIONS];
    fa_name names[FA_MAX_PUBLIC_OPTIONS], values[FA_MAX_PUBLIC_OPTIONS];
} fa_public_options;

/* Gives each option its effective value, as it would be typed. It leaves out the parameters of a rule,
 * optimiser or mode that is not in use. */
void fa_public_options_describe(fa_public_options *shown, const fa_run_options *config);

/* Rewrites the value of --server-lr, the only one of these that an admin can change, and nothing else. */
void fa_public_options_refresh(fa_public_options *shown, const fa_run_options *config);

/* Adds an option or replaces its value, and copies both texts. An option beyond FA_MAX_PUBLIC_OPTIONS is
 * dropped. */
void fa_public_options_set(fa_public_options *shown, const char *name, const char *value);
