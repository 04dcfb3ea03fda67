#include "server/run/options/limits.h"

#include <inttypes.h>
#include <stdlib.h>

#include "core/checked.h"
#include "core/log.h"
#include "server/aggregate/rules/rule.h"

enum {
    /* A checkpoint is worth its writing once the journal is this many times its size, and not tiny. */
    JOURNAL_PER_CHECKPOINT = 8,
    SMALLEST_JOURNAL = 64 << 20,
};

static bool check(const fa_run_options *config, const fa_schema *schema, fa_run_moment moment, fa_error *err)
{
    const fa_daemon_hooks *daemon = &config->daemon;
    return fa_rule_check_round_size(&config->aggregate, schema, err) &&
           (!daemon->check_resources ||
            daemon->check_resources(daemon->context, config, schema, moment, err));
}

bool fa_limits_check(const fa_run_options *config, const fa_schema *schema, fa_error *err)
{
    return check(config, schema, FA_RUN_NEW, err);
}

bool fa_limits_check_stored(const fa_run_options *config, const fa_schema *schema, fa_run_moment moment,
                            fa_error *err)
{
    bool fits = check(config, schema, moment, err);
    bool is_lenient = config->remembered.is_lenient && config->memory_limit == 0;
    if (!fits && is_lenient) {
        fa_log_limited(FA_LOG_WARNING, "%s", err->message);
    }
    return fits || is_lenient;
}

/* Fills in as much of a schema as a check of resources reads. */
static void sketch_entry(fa_schema *schema, const fa_tensor *tensor, const fa_role_set *set)
{
    bool is_parameter = fa_dtype_is_float(tensor->dtype) && !set->statistic;
    fa_entry *entry = &schema->entries[schema->count++];
    *entry = (fa_entry){.tensor = tensor,
                        .elements = fa_tensor_elements(tensor),
                        .frozen = set->frozen || set->local,
                        .purpose = is_parameter ? FA_PARAMETER : FA_STATISTIC};
    fa_operands operands = {
        .model = tensor, .accumulate = schema->rules.accumulate, .binned = schema->rules.binned};
    schema->bytes += fa_tensor_dense_bytes(tensor);
    schema->sum_bytes += entry->frozen ? 0 : entry->elements * fa_dtype_size(fa_fold_dtype(&operands));
}

bool fa_limits_check_header(const fa_run_options *config, const fa_roles *roles, fa_error *err)
{
    size_t count = fa_model_count(roles->model);
    fa_schema sketch = {.rules = fa_rules_for_schema(&config->aggregate, NULL),
                        .entries = calloc(count + 1, sizeof(fa_entry))};
    if (!sketch.entries) {
        return fa_fail_memory(err);
    }
    for (size_t i = 0; i < count; i++) {
        sketch_entry(&sketch, &fa_model_tensors(roles->model)[i], &roles->of[i]);
    }
    bool fits = fa_limits_check(config, &sketch, err);
    free(sketch.entries);
    return fits;
}

uint64_t fa_journal_size_limit(const fa_schema *schema)
{
    return fa_max(SMALLEST_JOURNAL, JOURNAL_PER_CHECKPOINT * schema->sum_bytes);
}

uint64_t fa_buffered_round_bytes(const fa_run_options *config, const fa_schema *schema)
{
    const fa_rule *rule = fa_rule_of(&config->aggregate);
    uint64_t clients = fa_max(config->aggregate.clients_per_round, 1);
    uint64_t update = fa_rule_update_bytes(&config->aggregate, schema);
    return rule->buffers_updates ? clients * update + (rule->disk ? rule->disk(schema) : 0) : 0;
}

uint64_t fa_paged_round_bytes(const fa_run_options *config, const fa_schema *schema)
{
    uint64_t until_checkpoint = fa_journal_size_limit(schema) / fa_max(schema->bytes, 1) + 1;
    return fa_min(config->aggregate.clients_per_round, until_checkpoint) * schema->bytes;
}

bool fa_limits_check_disk(const fa_run_options *config, const fa_schema *schema, uint64_t budget,
                          uint64_t free, fa_error *err)
{
    uint64_t needed = fa_buffered_round_bytes(config, schema);
    return needed <= fa_min(budget, free) ||
           fa_fail(err, FA_LIMIT_EXCEEDED,
                   "%s keeps a round's %" PRIu64 " updates on disk, which takes %s, but %s %s",
                   fa_rule_option(&config->aggregate).text, config->aggregate.clients_per_round,
                   fa_name_bytes(needed).text,
                   budget < free ? "--disk-budget is" : "the state directory has room for",
                   fa_name_bytes(fa_min(budget, free)).text);
}
