#include "server/run/options/fixed.h"

#include <string.h>

#include "server/daemon/config/config.h"

/* The model is stored as its fingerprint, which cannot be typed. */
static bool next_fixed(fa_option_cursor *at)
{
    while (fa_options_next(&fa_serve_syntax, at)) {
        if (at->option->scope == FA_SCOPE_FIXED && strcmp(at->option->name, "model") != 0) {
            return true;
        }
    }
    return false;
}

static bool store_list(json_t *fixed, const char *option, const fa_text_list *items)
{
    json_t *list = json_array();
    bool ok = list != NULL;
    for (size_t i = 0; ok && i < items->count; i++) {
        ok = json_array_append_new(list, json_string(items->items[i])) == 0;
    }
    ok = ok && (items->count == 0 || json_object_set(fixed, option, list) == 0);
    json_decref(list);
    return ok;
}

static bool store(json_t *fixed, const fa_option *option, const fa_run_options *config)
{
    if (option->repeats) {
        return store_list(fixed, option->name, (const void *)((const char *)config + option->field));
    }
    return json_object_set_new(fixed, option->name, json_string(fa_option_spell(option, config).text)) == 0;
}

json_t *fa_fixed_options(const fa_run_options *config, fa_error *err)
{
    json_t *fixed = json_object();
    bool ok = fixed != NULL;
    for (fa_option_cursor at = {0}; ok && next_fixed(&at);) {
        ok = store(fixed, at.option, config);
    }
    if (!ok) {
        json_decref(fixed);
        fa_fail_memory(err);
        return NULL;
    }
    return fixed;
}

static bool set(const fa_option *option, const json_t *value, fa_run_options *config, fa_error *err)
{
    return json_is_string(value) ? fa_option_set(option, json_string_value(value), config, err)
                                 : fa_fail(err, FA_CORRUPT, "it is not text");
}

static bool restore(const fa_option *option, const json_t *value, fa_run_options *config, fa_error *err)
{
    if (!option->repeats) {
        return value ? set(option, value, config, err)
                     : fa_option_set(option, option->fallback ? option->fallback : "false", config, err);
    }
    memset((char *)config + option->field, 0, sizeof(fa_text_list));
    for (size_t i = 0; i < json_array_size(value); i++) {
        if (!set(option, json_array_get(value, i), config, err)) {
            return false;
        }
    }
    return true;
}

bool fa_fixed_restore(const json_t *stored, fa_run_options *config, fa_error *err)
{
    for (fa_option_cursor at = {0}; next_fixed(&at);) {
        if (!restore(at.option, json_object_get(stored, at.option->name), config, err)) {
            return fa_fail_within(err, "the stored run's --%s", at.option->name);
        }
    }
    return true;
}

bool fa_fixed_is_default(const char *name, const json_t *value)
{
    fa_run_options defaults = {0};
    fa_option_cursor at;
    fa_error never;
    return json_is_string(value) && fa_options_find(&fa_serve_syntax, name, &at) &&
           (!at.option->fallback || fa_option_set(at.option, at.option->fallback, &defaults, &never)) &&
           strcmp(json_string_value(value), fa_option_spell(at.option, &defaults).text) == 0;
}
