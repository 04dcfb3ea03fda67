/* Joining the parent's run. The relay stores the options that decide how tensors are summed as its own fixed
 * options, so from then on its run loads like any other. */
#include <inttypes.h>
#include <string.h>

#include "core/clock.h"
#include "server/aggregate/rules/rule.h"
#include "server/base/options/json.h"
#include "server/relay/internal.h"
#include "server/run/options/fixed.h"
#include "server/run/table/catalog.h"

#define EMPTY_INTERVAL (250 * FA_MILLISECOND) /* between looks at a parent that has no model */

bool fa_relay_check_directory(const fa_state *state, const fa_upstream_options *upstream, fa_error *err)
{
    if (!fa_has_parent(upstream)) {
        return !state->is_relay ||
               fa_fail(err, FA_INVALID, "%s is a relay's, and its run is its parent's: give --upstream",
                       state->root.text);
    }
    return state->is_relay || !(state->has_run || fa_catalog_exists(state->root.text)) ||
           fa_fail(err, FA_INVALID,
                   "%s holds a run of its own, so it cannot be a relay's; use another --state-dir",
                   state->root.text);
}

bool fa_relay_check_parent(const Fedagg__V1__Status *parent, const fa_run_options *config, fa_error *err)
{
    if (parent->version > INT32_MAX) {
        return fa_fail(err, FA_MALFORMED, "it claims to have version %" PRIu64, parent->version);
    }
    fa_schema_rules rules = fa_rules_for_schema(&config->aggregate, NULL);
    return fa_partial_check_parent(parent, &rules, err);
}

static bool inherit_list(fa_text_list *list, char *const *patterns, size_t count, fa_error *err)
{
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++) {
        ok = fa_read_pattern(patterns[i], list, err);
    }
    return ok;
}

/* The options then borrow from the status. */
static bool inherit(fa_run_options *config, const Fedagg__V1__Status *parent, fa_error *err)
{
    const Fedagg__V1__SumTerms *terms = parent->sum_terms;
    if (terms && config->aggregate.reproducible && !terms->reproducible) {
        return fa_fail(
            err, FA_INVALID,
            "its run is not --reproducible, so this relay cannot be; start the relay without that");
    }
    config->aggregate.reproducible = terms && terms->reproducible;
    config->aggregate.accumulate = terms && terms->accumulate == FEDAGG__V1__DTYPE__F32 ? FA_F32 : FA_F64;
    config->aggregate.download_compression =
        terms && terms->offers_deltas ? FA_DOWNLOADS_INT8 : FA_DOWNLOADS_WHOLE;
    if (!fa_relay_check_parent(parent, config, err)) {
        return false;
    }
    const Fedagg__V1__Patterns *patterns = parent->patterns;
    fa_digest id;
    if (!patterns || !fa_digest_parse(parent->run_id, &id)) {
        return fa_fail(err, FA_MALFORMED, "its status does not describe its run");
    }
    return inherit_list(&config->aggregate.freeze, patterns->freeze, patterns->n_freeze, err) &&
           inherit_list(&config->aggregate.local, patterns->local, patterns->n_local, err) &&
           inherit_list(&config->aggregate.statistics, patterns->statistics, patterns->n_statistics, err);
}

/* The manifest comes first. If the version does not follow, the relay joins anew. */
static bool store(fa_run_slot *slot, const fa_run_options *config, const Fedagg__V1__Status *parent,
                  const fa_model *model, fa_digest digest, fa_error *err)
{
    fa_schema_rules rules = fa_rules_for_schema(&config->aggregate, slot->host->factory);
    fa_schema *schema = fa_schema_create(model, &rules, err);
    json_t *fixed =
        schema && fa_schema_copy_values(schema, model, err) ? fa_fixed_options(config, err) : NULL;
    bool ok = fixed &&
              (fa_digest_equal(fa_digest_of(schema->values, schema->bytes), digest) ||
               fa_fail(err, FA_MALFORMED, "its tensors are not in a daemon's order")) &&
              fa_state_join_run(&slot->state, fixed, parent->run_id, parent->version, err);
    fa_version *version = ok ? fa_version_save(&slot->state, schema, parent->version, err) : NULL;
    ok = version != NULL;
    fa_version_release(version);
    json_decref(fixed);
    fa_schema_free(schema);
    return ok;
}

static bool join(fa_relay *relay, const Fedagg__V1__Status *parent, fa_error *err)
{
    fa_run_slot *slot = relay->slot;
    fa_run_options config = *slot->config;
    if (!inherit(&config, parent, err) || !fa_parent_expect_run(&relay->parent, parent->run_id, err)) {
        return false;
    }
    fa_relay_set_state(relay, "fetching");
    fa_fetched fetched;
    bool ok = fa_parent_pull(&relay->parent, (fa_wanted){.version = parent->version}, &fetched, err) &&
              store(slot, &config, parent, fetched.model, fetched.digest, err);
    fa_fetched_clear(&fetched);
    if (ok && !fa_slot_load(relay->slot, err)) {
        fa_host_fail(relay->host, err);
        return false;
    }
    return ok;
}

static bool note_local_patterns(fa_relay *relay, const Fedagg__V1__Patterns *patterns, fa_error *err)
{
    fa_text_list checked = {0};
    if (patterns && !inherit_list(&checked, patterns->local, patterns->n_local, err)) {
        return false;
    }
    json_t *list = fa_text_list_to_json(&checked);
    bool ok = list != NULL;
    json_t *unwanted = list;
    if (ok) {
        fa_monitor_enter(&relay->worker.monitor);
        unwanted = relay->local_patterns;
        relay->local_patterns = list;
        fa_monitor_leave(&relay->worker.monitor);
    }
    json_decref(unwanted);
    return ok || fa_fail_memory(err);
}

static bool join_if_begun(fa_relay *relay, fa_error *err)
{
    const Fedagg__V1__Status *parent = fa_parent_status(&relay->parent, err);
    if (!parent) {
        return false;
    }
    fa_relay_note_optimizer(relay, parent);
    if (*parent->run_id) {
        return join(relay, parent, err);
    }
    const Fedagg__V1__Upstream *above = parent->upstream;
    if (above && strcmp(above->parent, fa_client_server(relay->parent.client)) == 0 &&
        strcmp(above->name, fa_client_name(relay->parent.client)) == 0) {
        return fa_fail(err, FA_INVALID, "that is this relay's own address");
    }
    if (!note_local_patterns(relay, parent->patterns, err)) {
        return false;
    }
    fa_relay_set_state(relay, "awaiting_model");
    return true;
}

/* The client hears what the parent finds wrong with its model. After any other failure, it should retry. */
static bool forward_model(fa_relay *relay, fa_model_request *request, fa_error *err)
{
    bool supplied = false;
    bool is_taken =
        fa_parent_initialize(&relay->parent, request->model, request->takes_roles, &supplied, err);
    bool ok = is_taken && join_if_begun(relay, err);
    fa_error answer = {FA_BUSY, "the parent has another client's model; try again shortly"};
    bool is_trouble = !ok && (is_taken || err->code == FA_UNAVAILABLE || err->code == FA_UNAUTHENTICATED);
    if (!ok) {
        fa_error_set(&answer, is_trouble ? FA_UNAVAILABLE : err->code, "the relay's parent: %s",
                     err->message);
    }
    fa_model_request_answer(&relay->first_models, request,
                            ok && supplied && relay->slot->run ? NULL : &answer);
    return !is_trouble;
}

bool fa_relay_join(fa_relay *relay, fa_error *err)
{
    fa_model_request *request = fa_queue_take(&relay->first_models);
    if (request) {
        return forward_model(relay, request, err);
    }
    if (!join_if_begun(relay, err)) {
        return false;
    }
    if (!relay->slot->run) {
        fa_relay_sleep(relay, EMPTY_INTERVAL);
    }
    return true;
}
