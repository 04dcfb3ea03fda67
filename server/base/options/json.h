/* An option's value as it is stored in JSON: its text as it would be typed, or an array of such texts for an
 * option that repeats. These functions keep no state, so any thread may call them. */
#pragma once

#include <jansson.h>

#include "server/base/options/options.h"
#include "server/base/options/values.h"

/* Returns a new array of the list's texts, or NULL if there is no memory. */
json_t *fa_text_list_to_json(const fa_text_list *list);

/* Gives the option that value, or its default if `value` is NULL. The settings borrow the texts. */
bool fa_option_set_json(const fa_option *option, const json_t *value, void *settings, fa_error *err);
