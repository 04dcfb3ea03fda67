/* What a rule asks of the run's tensors, and of each update's header. */
#include "core/checked.h"
#include "server/aggregate/optimizer/methods.h"
#include "server/aggregate/rules/rule.h"

/* Under each of these, a parameter's next value can lie outside the range of the values that clients sent. */
static fa_name option_needing_statistics(const fa_aggregate_options *options)
{
    if (fa_optimizer_steps(&options->optimizer)) {
        return fa_name_of("--optimizer %s", options->optimizer.name);
    }
    if (fa_rule_of(options)->extrapolates) {
        return fa_name_of("--aggregator %s", options->aggregator);
    }
    if (options->download_compression != FA_DOWNLOADS_WHOLE) {
        return (fa_name){"--download-compression"};
    }
    return options->mode == FA_MODE_ASYNC ? (fa_name){"--mode async"}
           : options->privacy.noise > 0   ? (fa_name){"--dp-noise"}
                                          : (fa_name){""};
}

fa_schema_rules fa_rules_for_schema(const fa_aggregate_options *options, const fa_factory *factory)
{
    const fa_rule *rule = fa_rule_of(options);
    return (fa_schema_rules){.factory = factory,
                             .accumulate = options->accumulate,
                             .binned = options->reproducible && !rule->buffers_updates,
                             .freeze = options->freeze,
                             .local = options->local,
                             .statistics = options->statistics,
                             .takes_stale = options->mode == FA_MODE_ASYNC,
                             .has_controls = rule->has_controls,
                             .has_deltas = options->download_compression != FA_DOWNLOADS_WHOLE,
                             .freeze_counters = options->privacy.noise > 0,
                             .adds_noise = options->privacy.noise > 0,
                             .needs_statistics = option_needing_statistics(options),
                             .may_be_shorter = rule->buffers_updates ? rule->may_be_shorter : NULL,
                             .check_model = rule->check_model};
}

bool fa_rule_check_round_size(const fa_aggregate_options *options, const fa_schema *schema, fa_error *err)
{
    const fa_rule *rule = fa_rule_of(options);
    return !rule->check_round_size || rule->check_round_size(options, schema, err);
}

const char *fa_rules_refuse_sums(const fa_aggregate_options *options)
{
    const struct {
        bool applies;
        const char *reason;
    } rows[] = {
        {fa_rule_of(options)->is_masked, "--secure-aggregation needs each client to mask its own update"},
        {!fa_rule_of(options)->takes_sums,
         "its --aggregator needs each client's own update; only fedavg does not"},
        {options->privacy.noise > 0, "--dp-noise needs a bound on each client's own update"},
        {options->clip_norm > 0, "--clip-norm needs each client's own delta"},
        {options->max_weight > 0, "--max-weight needs each client's own weight"},
        {options->mode == FA_MODE_ASYNC, "--mode async discounts each client's own update by its age"},
    };
    for (size_t i = 0; i < FA_COUNT(rows); i++) {
        if (rows[i].applies) {
            return rows[i].reason;
        }
    }
    return NULL;
}

static bool check_whole(const char *rule, const fa_staged_update *update, const fa_entry **at_fault,
                        fa_error *err)
{
    for (const fa_part *part = update->parts; part < update->parts + update->part_count; part++) {
        if (fa_part_is_indexed(part) && !part->entry->frozen) {
            *at_fault = part->entry;
            return fa_fail(err, FA_INCOMPLETE, "tensor '%s' came sparse, but %s needs every value",
                           part->entry->tensor->name, rule);
        }
    }
    const fa_schema *schema = update->schema;
    for (size_t i = 0; i < schema->count; i++) {
        if (!schema->entries[i].frozen && !(update->seen[i / 64] >> i % 64 & 1)) {
            *at_fault = &schema->entries[i];
            return fa_fail(err, FA_INCOMPLETE,
                           "tensor '%s' is missing, but %s needs every tensor that is not frozen",
                           schema->entries[i].tensor->name, rule);
        }
    }
    return true;
}

bool fa_rule_admit(const fa_aggregate_options *options, const fa_staged_update *update,
                   const fa_entry **at_fault, fa_error *err)
{
    const fa_rule *rule = fa_rule_of(options);
    const char *refusal = update->meta.relayed > 0 ? fa_rules_refuse_sums(options) : NULL;
    if (refusal) {
        return fa_fail(err, FA_INCOMPLETE, "this server takes no partial sums: %s", refusal);
    }
    if (update->meta.attempt != 0 && !rule->is_masked) {
        return fa_fail(err, FA_INVALID, "the update is masked, but this run has no --secure-aggregation");
    }
    /* A plain update in a secure run is told that it lacks a mask, whatever else it lacks. */
    bool needs_whole = rule->needs_whole && rule->is_masked == (update->meta.attempt != 0);
    return update->meta.weight == 0 ||
           ((!needs_whole || check_whole(options->aggregator, update, at_fault, err)) &&
            (!rule->admit || rule->admit(update, at_fault, err)));
}
