/* Starts a run in a state directory, or checks that the one there is the run that was asked for. */
#include <string.h>
#include <unistd.h>

#include "core/names.h"
#include "server/run/run.h"

static json_t *fixed_options(const fa_config *config, const fa_model *model, fa_error *err)
{
    fa_digest fingerprint = {0};
    if (model && !fa_model_fingerprint(model, &fingerprint, err)) {
        return NULL;
    }
    fa_digest_text hex = fa_digest_hex(fingerprint);
    json_t *fixed =
        json_pack("{s:s*, s:s, s:s, s:s}", "model", model ? hex.text : NULL, "aggregator", config->aggregator,
                  "optimizer", config->optimizer, "accumulate", fa_name_dtype(config->accumulate));
    if (!fixed) {
        fa_fail_memory(err);
    }
    return fixed;
}

static bool check_fixed(const fa_state *state, json_t *fixed, fa_error *err)
{
    const char *option;
    json_t *given;
    json_object_foreach (fixed, option, given) {
        const char *stored = fa_state_fixed(state, option);
        if (strcmp(stored, json_string_value(given)) == 0) {
            continue;
        }
        if (strcmp(option, "model") == 0) {
            return fa_fail(
                err, FA_INVALID,
                "--model is not the model that the run in %s began with; leave it out to continue that "
                "run, or use another --state-dir for a new one",
                state->root.text);
        }
        return fa_fail(err, FA_INVALID,
                       "--%s is '%s', but the run in %s began with '%s', and that cannot change; use another "
                       "--state-dir for a new run",
                       option, json_string_value(given), state->root.text, stored);
    }
    return true;
}

static bool save_first_version(const fa_host *host, fa_schema *schema, const fa_model *model, fa_error *err)
{
    fa_version *version =
        fa_schema_copy_values(schema, model, err) ? fa_version_save(&host->state, schema, 0, err) : NULL;
    fa_version_release(version);
    return version != NULL;
}

/* The manifest comes first. If version 0 does not follow, the same command supplies it next time. */
static bool begin(fa_host *host, const fa_model *model, json_t *fixed, fa_error *err)
{
    if (!model) {
        return fa_fail(err, FA_INVALID, "%s holds no model yet: give --model", host->state.root.text);
    }
    fa_schema *schema =
        fa_schema_create(model, &(fa_schema_rules){host->factory, host->config->accumulate}, err);
    bool ok = schema && (host->state.has_run || fa_state_begin_run(&host->state, fixed, err)) &&
              save_first_version(host, schema, model, err);
    fa_schema_free(schema);
    return ok;
}

/* A run with a history has begun, even if its versions are gone. */
static bool has_begun(const fa_state *state, bool *begun, fa_error *err)
{
    uint64_t newest;
    *begun = state->has_run && access(fa_history_path(state).text, F_OK) == 0;
    return *begun || !state->has_run || fa_version_find_newest(state, begun, &newest, err);
}

bool fa_run_prepare(fa_host *host, const fa_model *model, fa_error *err)
{
    const fa_state *state = &host->state;
    json_t *fixed = fixed_options(host->config, model, err);
    bool begun = false;
    bool ok = fixed && (!state->has_run || check_fixed(state, fixed, err)) && has_begun(state, &begun, err) &&
              (begun || begin(host, model, fixed, err));
    json_decref(fixed);
    return ok;
}
