/* Starts a run in a state directory, or checks that the one there is the run that was asked for. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/names.h"
#include "server/run/run.h"

static bool set_patterns(json_t *fixed, const char *option, const fa_text_list *patterns)
{
    json_t *list = json_array();
    bool ok = list != NULL;
    for (size_t i = 0; ok && i < patterns->count; i++) {
        ok = json_array_append_new(list, json_string(patterns->items[i])) == 0;
    }
    ok = ok && (patterns->count == 0 || json_object_set(fixed, option, list) == 0);
    json_decref(list);
    return ok;
}

/* The model and the patterns are left out if they were not given, and a stored run then has its own. */
static json_t *fixed_options(const fa_config *config, const fa_model *model, fa_error *err)
{
    fa_digest fingerprint = {0};
    if (model && !fa_model_fingerprint(model, &fingerprint, err)) {
        return NULL;
    }
    fa_digest_text hex = fa_digest_hex(fingerprint);
    json_t *fixed = json_pack("{s:s, s:s, s:s}", "aggregator", config->aggregator, "optimizer",
                              config->optimizer, "accumulate", fa_name_dtype(config->accumulate));
    if (!fixed || (model && json_object_set_new(fixed, "model", json_string(hex.text)) != 0) ||
        !set_patterns(fixed, "freeze", &config->freeze) || !set_patterns(fixed, "local", &config->local)) {
        json_decref(fixed);
        fa_fail_memory(err);
        return NULL;
    }
    return fixed;
}

static bool fail_conflict(const fa_state *state, const char *option, const json_t *given, fa_error *err)
{
    if (strcmp(option, "model") == 0) {
        return fa_fail(
            err, FA_INVALID,
            "--model is not the model that the run in %s began with; leave it out to continue that run, "
            "or use another --state-dir for a new one",
            state->root.text);
    }
    char *now = json_dumps(given, JSON_ENCODE_ANY);
    char *then = json_dumps(json_object_get(state->fixed, option), JSON_ENCODE_ANY);
    fa_fail(err, FA_INVALID,
            "--%s is %.200s, but the run in %s began with %.200s, and that cannot change; give what it began "
            "with to continue it, or use another --state-dir for a new run",
            option, now ? now : "given", state->root.text, then ? then : "none");
    free(now);
    free(then);
    return false;
}

static bool check_fixed(const fa_state *state, json_t *fixed, fa_error *err)
{
    const char *option;
    json_t *given;
    json_object_foreach (fixed, option, given) {
        if (!json_equal(given, json_object_get(state->fixed, option))) {
            return fail_conflict(state, option, given, err);
        }
    }
    return true;
}

/* The manifest comes first. If version 0 does not follow, nothing has been promised, and the run can begin
 * anew. */
static bool begin(fa_host *host, const fa_model *model, json_t *fixed, fa_error *err)
{
    const fa_config *config = host->config;
    fa_schema_rules rules = {host->factory, config->accumulate, config->freeze, config->local};
    fa_schema *schema = fa_schema_create(model, &rules, err);
    bool ok =
        schema && fa_schema_copy_values(schema, model, err) && fa_state_begin_run(&host->state, fixed, err);
    fa_version *version = ok ? fa_version_save(&host->state, schema, 0, err) : NULL;
    fa_version_release(version);
    fa_schema_free(schema);
    return version != NULL;
}

/* A run with a history has begun, even if its versions are gone. */
static bool has_begun(const fa_state *state, bool *begun, fa_error *err)
{
    uint64_t newest;
    *begun = state->has_run && access(fa_history_path(state).text, F_OK) == 0;
    return *begun || !state->has_run || fa_version_find_newest(state, begun, &newest, err);
}

bool fa_run_prepare(fa_host *host, const fa_model *model, bool *begun, fa_error *err)
{
    json_t *fixed = fixed_options(host->config, model, err);
    bool ok = fixed && has_begun(&host->state, begun, err);
    if (ok && *begun) {
        ok = check_fixed(&host->state, fixed, err);
    } else if (ok) {
        ok = fa_state_check_unused(&host->state, err) && (!model || begin(host, model, fixed, err));
        *begun = ok && model;
    }
    json_decref(fixed);
    return ok;
}
