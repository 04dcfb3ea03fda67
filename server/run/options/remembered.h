/* The options that a run keeps from one start to the next: every fixed or adjustable option that was once
 * given, except --model. This module does no I/O, and any thread may call it.
 *
 * A set of options is a JSON object that maps each name to its text as it would be typed, or to an array of
 * such texts for an option that repeats. Each function that returns a set gives the caller a new reference.
 *
 *     given = fa_remembered_given(config)                  once, straight after parsing
 *     kept  = fa_remembered_merge(earlier, given, reset)   store this for the next start
 *     fa_remembered_apply(kept, config), then fa_config_finish_serve(config) */
#pragma once

#include <jansson.h>

#include "server/run/options/options.h"

bool fa_is_remembered(const char *option);

/* Reads a value of --reset into an fa_text_list: an option's name, or set.KEY for one key of --set. */
bool fa_read_reset(const char *text, void *field, fa_error *err);
bool fa_is_reset(const fa_text_list *reset, const char *option);
/* Whether that list clears this KEY=VALUE of --set. */
bool fa_is_setting_reset(const fa_text_list *reset, const char *setting);

/* What the flags, the variables and the file gave, with each path made absolute. It fails if an option is
 * both given and reset. */
json_t *fa_remembered_given(const fa_run_options *config, const fa_option_file *file, fa_error *err);

/* `earlier`, which may be NULL, without what is reset and with what is given. A list that is given replaces
 * the earlier one whole. */
json_t *fa_remembered_merge(json_t *earlier, json_t *given, const fa_text_list *reset, fa_error *err);

/* Gives each option that can be remembered its value in `kept`, or else its default. `config` borrows the
 * texts, so `kept` must outlive it. */
bool fa_remembered_apply(json_t *kept, fa_run_options *config, fa_error *err);

/* Returns one of those options to its default. */
bool fa_remembered_clear(const fa_option_cursor *at, fa_run_options *config, fa_error *err);

/* Logs what is in `kept` but was not given, after a heading that says where it came from. */
void fa_remembered_log(const char *heading, json_t *kept, json_t *given);

/* For each such option that the error names, adds that it was remembered, and how to clear it. */
void fa_remembered_explain(json_t *kept, json_t *given, fa_error *err);
