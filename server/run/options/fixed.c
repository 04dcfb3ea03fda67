#include "server/run/options/fixed.h"

#include <stdlib.h>
#include <string.h>

#include "server/run/options/remembered.h"

static bool next_fixed(const fa_run_options *options, fa_option_cursor *at)
{
    while (fa_options_next(options->daemon.syntax, at)) {
        if (at->option->scope == FA_SCOPE_FIXED && fa_is_remembered(at->option)) {
            return true;
        }
    }
    return false;
}

static json_t *complete(json_t *fixed, bool ok, fa_error *err)
{
    if (!ok) {
        json_decref(fixed);
        fa_fail_memory(err);
    }
    return ok ? fixed : NULL;
}

json_t *fa_fixed_options(const fa_run_options *options, fa_error *err)
{
    json_t *fixed = json_object();
    bool ok = fixed != NULL;
    for (fa_option_cursor at = {0}; ok && next_fixed(options, &at);) {
        const fa_text_list *list =
            at.option->repeats ? (const void *)((const char *)options + at.option->field) : NULL;
        if (!list || list->count > 0) {
            json_t *value =
                list ? fa_text_list_to_json(list) : json_string(fa_option_spell(at.option, options).text);
            ok = json_object_set_new(fixed, at.option->name, value) == 0;
        }
    }
    return complete(fixed, ok, err);
}

bool fa_fixed_is_default(const fa_option *option, const json_t *value)
{
    fa_run_options defaults;
    fa_error never;
    return json_is_string(value) && fa_option_clear(option, &defaults, &never) &&
           strcmp(json_string_value(value), fa_option_spell(option, &defaults).text) == 0;
}

json_t *fa_fixed_asked_for(const fa_run_options *options, const fa_model *model, fa_error *err)
{
    fa_digest fingerprint;
    json_t *fixed =
        !model || fa_model_fingerprint(model, &fingerprint, err) ? fa_fixed_options(options, err) : NULL;
    for (fa_option_cursor at = {0}; options->inherited && next_fixed(options, &at);) {
        const char *name = at.option->name;
        if (fa_text_list_has(options->inherited, name) &&
            fa_fixed_is_default(at.option, json_object_get(fixed, name))) {
            json_object_del(fixed, name);
        }
    }
    if (!fixed || !model) {
        return fixed;
    }
    return complete(
        fixed, json_object_set_new(fixed, "model", json_string(fa_digest_hex(fingerprint).text)) == 0, err);
}

bool fa_fixed_restore(const json_t *stored, fa_run_options *options, fa_error *err)
{
    for (fa_option_cursor at = {0}; next_fixed(options, &at);) {
        if (!fa_option_set_json(at.option, json_object_get(stored, at.option->name), options, err)) {
            return fa_fail_within(err, "the stored run's --%s", at.option->name);
        }
    }
    return true;
}

static bool fail_conflict(const fa_state *state, const char *option, const json_t *given,
                          const json_t *stored, fa_error *err)
{
    if (strcmp(option, "model") == 0) {
        return fa_fail(
            err, FA_INVALID,
            "--model is not the model that the run in %s began with; leave it out to continue that run, "
            "or use another --state-dir for a new one",
            state->root.text);
    }
    char *now = json_dumps(given, JSON_ENCODE_ANY);
    char *then = json_dumps(stored, JSON_ENCODE_ANY);
    fa_fail(err, FA_INVALID,
            "--%s is %.200s, but the run in %s began with %.200s, and that cannot change; give what it began "
            "with to continue it, or use another --state-dir for a new run",
            option, now ? now : "given", state->root.text, then ? then : "none");
    free(now);
    free(then);
    return false;
}

bool fa_fixed_check(json_t *asked, const fa_run_options *options, const fa_state *state, fa_error *err)
{
    /* Reading the stored options back gives a default to each that the run is too old to have. */
    fa_run_options restored = *options;
    json_t *stored = fa_fixed_restore(state->fixed, &restored, err) ? fa_fixed_options(&restored, err) : NULL;
    bool ok = stored && (json_object_update_missing(stored, state->fixed) == 0 || fa_fail_memory(err));
    const char *option;
    json_t *given;
    json_object_foreach (asked, option, given) {
        const json_t *value = json_object_get(stored, option);
        ok = ok && (json_equal(given, value) || fail_conflict(state, option, given, value, err));
    }
    json_decref(stored);
    return ok;
}
