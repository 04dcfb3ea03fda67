/* Starts a run in a state directory, or checks that the one there is the run that was asked for. */
#include <unistd.h>

#include "server/aggregate/privacy/account.h"
#include "server/aggregate/rules/rule.h"
#include "server/model/first.h"
#include "server/run/options/fixed.h"
#include "server/run/options/limits.h"
#include "server/run/run.h"
#include "server/run/slot.h"

/* The manifest comes first. If version 0 does not follow, nothing has been promised, and the run can begin
 * anew. Without `fixed`, this only checks that the run could begin. */
static bool begin(fa_run_slot *slot, const fa_model *given, json_t *fixed, fa_error *err)
{
    fa_schema_rules rules = fa_rules_for_schema(&slot->config->aggregate, slot->host->factory);
    fa_model *model = fa_first_model(given, &rules, err);
    fa_schema *schema = model ? fa_schema_create(model, &rules, err) : NULL;
    bool ok = schema && fa_limits_check(slot->config, schema, err);
    if (ok && fixed) {
        ok = fa_schema_copy_values(schema, model, err) && fa_state_begin_run(&slot->state, fixed, err) &&
             fa_account_create(&slot->config->aggregate.privacy, &slot->state, err);
        fa_version *version = ok ? fa_version_save(&slot->state, schema, 0, err) : NULL;
        ok = version != NULL;
        fa_version_release(version);
    }
    fa_schema_free(schema);
    fa_model_free(model);
    return ok;
}

/* A run with a history has begun, even if its versions are gone. */
static bool has_begun(const fa_state *state, bool *begun, fa_error *err)
{
    uint64_t newest;
    *begun = state->has_run && access(fa_history_path(state).text, F_OK) == 0;
    return *begun || !state->has_run || fa_version_find_newest(state, begun, &newest, err);
}

static bool prepare(fa_run_slot *slot, const fa_model *model, bool writes, bool *begun, fa_error *err)
{
    json_t *fixed = fa_fixed_asked_for(slot->config, model, err);
    bool ok = fixed && has_begun(&slot->state, begun, err);
    if (ok && *begun) {
        ok = fa_fixed_check(fixed, slot->config, &slot->state, err);
    } else if (ok) {
        ok = fa_state_check_unused(&slot->state, err) &&
             (!model || begin(slot, model, writes ? fixed : NULL, err));
        *begun = ok && model && writes;
    }
    json_decref(fixed);
    return ok;
}

bool fa_run_prepare(fa_run_slot *slot, const fa_model *model, bool *begun, fa_error *err)
{
    return prepare(slot, model, true, begun, err);
}

bool fa_run_check(fa_run_slot *slot, const fa_model *model, bool *begun, fa_error *err)
{
    return prepare(slot, model, false, begun, err);
}
