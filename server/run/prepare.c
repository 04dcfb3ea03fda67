/* Starts a run in a state directory, or checks that the one there is the run that was asked for. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/names.h"
#include "server/aggregate/privacy/account.h"
#include "server/aggregate/rules/rule.h"
#include "server/model/first.h"
#include "server/run/options/fixed.h"
#include "server/run/options/limits.h"
#include "server/run/run.h"

/* The model and the patterns are left out if they were not given, and a stored run then has its own. */
static json_t *fixed_options(const fa_run_options *config, const fa_model *model, fa_error *err)
{
    fa_digest fingerprint = {0};
    if (model && !fa_model_fingerprint(model, &fingerprint, err)) {
        return NULL;
    }
    fa_digest_text hex = fa_digest_hex(fingerprint);
    json_t *fixed = fa_fixed_options(config, err);
    for (size_t i = 0; config->inherited && i < config->inherited->count; i++) {
        const char *name = config->inherited->items[i];
        if (fa_fixed_is_default(name, json_object_get(fixed, name))) {
            json_object_del(fixed, name);
        }
    }
    if (fixed && model && json_object_set_new(fixed, "model", json_string(hex.text)) != 0) {
        json_decref(fixed);
        fa_fail_memory(err);
        return NULL;
    }
    return fixed;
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

/* With a default for each option that the run is too old to have stored. */
static json_t *stored_options(const fa_host *host, fa_error *err)
{
    fa_run_options config = *host->config;
    json_t *stored =
        fa_fixed_restore(host->state.fixed, &config, err) ? fa_fixed_options(&config, err) : NULL;
    if (stored && json_object_update_missing(stored, host->state.fixed) != 0) {
        json_decref(stored);
        fa_fail_memory(err);
        return NULL;
    }
    return stored;
}

static bool check_fixed(const fa_host *host, json_t *fixed, fa_error *err)
{
    json_t *stored = stored_options(host, err);
    bool ok = stored != NULL;
    const char *option;
    json_t *given;
    json_object_foreach (fixed, option, given) {
        const json_t *value = json_object_get(stored, option);
        ok = ok && (json_equal(given, value) || fail_conflict(&host->state, option, given, value, err));
    }
    json_decref(stored);
    return ok;
}

/* The manifest comes first. If version 0 does not follow, nothing has been promised, and the run can begin
 * anew. */
static bool begin(fa_host *host, const fa_model *given, json_t *fixed, fa_error *err)
{
    fa_schema_rules rules = fa_rules_for_schema(&host->config->aggregate, host->factory);
    fa_model *model = fa_first_model(given, &rules, err);
    fa_schema *schema = model ? fa_schema_create(model, &rules, err) : NULL;
    bool ok = schema && fa_limits_check(host->config, schema, err) &&
              fa_schema_copy_values(schema, model, err) && fa_state_begin_run(&host->state, fixed, err) &&
              fa_account_create(&host->config->aggregate.privacy, &host->state, err);
    fa_version *version = ok ? fa_version_save(&host->state, schema, 0, err) : NULL;
    fa_version_release(version);
    fa_schema_free(schema);
    fa_model_free(model);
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
        ok = check_fixed(host, fixed, err);
    } else if (ok) {
        ok = fa_state_check_unused(&host->state, err) && (!model || begin(host, model, fixed, err));
        *begun = ok && model;
    }
    json_decref(fixed);
    return ok;
}

static bool check_first(const fa_host *host, const fa_model *given, fa_error *err)
{
    fa_schema_rules rules = fa_rules_for_schema(&host->config->aggregate, host->factory);
    fa_model *model = fa_first_model(given, &rules, err);
    fa_schema *schema = model ? fa_schema_create(model, &rules, err) : NULL;
    bool ok =
        schema && fa_limits_check(host->config, schema, err) && fa_schema_copy_values(schema, model, err);
    fa_schema_free(schema);
    fa_model_free(model);
    return ok;
}

bool fa_run_check(fa_host *host, const fa_model *model, bool *begun, fa_error *err)
{
    json_t *fixed = fixed_options(host->config, model, err);
    bool ok =
        fixed && has_begun(&host->state, begun, err) &&
        (*begun ? check_fixed(host, fixed, err)
                : fa_state_check_unused(&host->state, err) && (!model || check_first(host, model, err)));
    json_decref(fixed);
    return ok;
}
