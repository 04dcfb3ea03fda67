/* The options that an admin can change in a live run. This module does no I/O and keeps no state, so
 * any thread may call it.
 *
 * What is stored is how the run's options differ from the configured ones, each difference with the
 * configured value that it replaced. So a start can tell which options the operator has changed since,
 * and drops those overrides. */
#pragma once

#include "server/run/options/options.h"
#include "server/store/controls.h"

enum {
    FA_OVERRIDDEN_COUNTS = 5,
    FA_OVERRIDDEN_SETTINGS = 2 * FA_MAX_REPEATS, /* all that are configured unset, and as many others set */
};

/* Room for the differences, which borrow the two configurations' text. */
typedef struct {
    Fedagg__Store__CountOverride counts[FA_OVERRIDDEN_COUNTS], *count_list[FA_OVERRIDDEN_COUNTS];
    Fedagg__Store__SettingOverride settings[FA_OVERRIDDEN_SETTINGS], *setting_list[FA_OVERRIDDEN_SETTINGS];
    Fedagg__Store__RateOverride server_lr;
} fa_overrides;

/* Whether a loaded run can take a new value of the option with this name. */
bool fa_can_override(const char *option);

/* Makes an admin's changes in `config`, which borrows their text. It checks each alone. */
bool fa_overrides_adjust(fa_run_options *config, const Fedagg__V1__Adjustment *adjustment, fa_error *err);

/* Gives `controls` the differences of `wanted` from `configured`. Returns how many there are. */
size_t fa_overrides_find(const fa_run_options *configured, const fa_run_options *wanted, fa_overrides *room,
                         fa_controls *controls);

size_t fa_overrides_count(const fa_controls *controls);

/* Sets those options of `config` to the configured values, and then to the overrides that still apply, whose
 * text it borrows. */
void fa_overrides_apply(const fa_run_options *configured, const fa_controls *controls,
                        fa_run_options *config);

/* Takes out of `controls` the overrides that --reset names. It frees nothing, and only reorders the rows, so
 * `controls` must be a shallow copy. */
void fa_overrides_reset(fa_controls *controls, const fa_text_list *reset);

/* Appends "rounds 10 -> 20, set lr=0.1" to a text of `size` bytes. */
void fa_overrides_describe(const fa_controls *controls, char *text, size_t size);
