/* The options that a run keeps from one start to the next: every fixed or adjustable option that was once
 * given, except --model. This module does no I/O, and any thread may call it.
 *
 * A set of options is a JSON object that maps each name to a value of server/base/options/json.h. A start
 * merges what it was given into the earlier set, applies the result, and stores that for the next start. */
#pragma once

#include "server/base/options/json.h"
#include "server/run/options/options.h"

#define FA_SETTING_PREFIX "set." /* --reset set.KEY clears one key of --set */

bool fa_is_remembered(const fa_option *option);

/* Whether the list of --reset names the key of this KEY=VALUE. The second also counts --reset set. */
bool fa_is_key_reset(const fa_text_list *reset, const char *text);
bool fa_is_setting_reset(const fa_text_list *reset, const char *setting);

/* Returns a new set: `earlier` without what is reset, and with what is given. Either set may be NULL. A list
 * that is given replaces the earlier one whole. */
json_t *fa_remembered_merge(json_t *earlier, json_t *given, const fa_text_list *reset, fa_error *err);

/* Gives each option that can be remembered its value in `kept`, or else its default. `options` borrows the
 * texts, so `kept` must outlive it. */
bool fa_remembered_apply(json_t *kept, fa_run_options *options, fa_error *err);
