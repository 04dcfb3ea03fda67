/* The state is one block, which is saved as it lies, so its layout is part of the stored format. Each tensor
 * that is optimised has, in the schema's order: its momentum, the root of its second moment if the optimiser
 * has one, and its master weights if its type has them. After all of those come the remainders, as f32 in the
 * same order. Each array is padded to a multiple of 64 bytes. */
#include "server/aggregate/optimizer/optimizer.h"

#include <stdlib.h>
#include <string.h>

#include "core/checked.h"
#include "core/pages.h"
#include "core/scalar.h"
#include "server/aggregate/optimizer/methods.h"
#include "server/aggregate/optimizer/remainder.h"

enum {
    ARRAY_ALIGNMENT = 64,
    STRETCH_ELEMENTS = 1 << 17, /* enough to be worth a second thread's waking */
};

/* One launch's share of a tensor. */
typedef struct {
    size_t tensor;
    uint64_t first;
    const fa_kernel *kernel;
    fa_step_args args; /* but for the round's sum and totals */
    double peak;
    float *remainders; /* if not NULL, it is averaged with these, and has no kernel */
} tensor_stretch;

struct fa_optimizer {
    const fa_optimizer_options *options;
    const fa_state *state;
    const fa_schema *schema;
    fa_optimizer_state saved; /* the block that goes to disk with each version */
    tensor_stretch *stretches;
    size_t count;
    uint64_t undone; /* versions that are not steps behind the state */

    /* During a step. */
    const fa_aggregate *aggregate;
    fa_step_rule rule;
};

/* ---- The layout */

static bool is_optimised(const fa_optimizer_options *options, const fa_entry *entry)
{
    return fa_optimizer_steps(options) && entry->purpose == FA_PARAMETER && !entry->frozen;
}

/* An optimiser's master weights do the same job. */
static bool has_remainder(const fa_optimizer_options *options, const fa_entry *entry)
{
    fa_dtype dtype = entry->tensor->dtype;
    return (dtype == FA_F16 || dtype == FA_BF16) && !entry->frozen && !is_optimised(options, entry) &&
           !options->drops_remainders;
}

static bool has_root(const fa_optimizer_options *options)
{
    return fa_optimizer_rule(options, 0).form != FA_STEP_PLAIN;
}

static size_t state_size(const fa_entry *entry)
{
    return fa_dtype_size(fa_step_state_dtype(entry->tensor->dtype));
}

static uint64_t array_bytes(const fa_entry *entry)
{
    return fa_round_up(entry->elements * state_size(entry), ARRAY_ALIGNMENT);
}

static uint64_t state_bytes(const fa_optimizer_options *options, const fa_entry *entry)
{
    return is_optimised(options, entry)
               ? (1U + has_root(options) + fa_step_has_master(entry->tensor->dtype)) * array_bytes(entry)
               : 0;
}

static size_t count_stretches(const fa_optimizer_options *options, const fa_schema *schema)
{
    size_t count = 0;
    for (const fa_entry *entry = schema->entries; entry < schema->entries + schema->count; entry++) {
        bool has_state = is_optimised(options, entry) || has_remainder(options, entry);
        count += has_state ? fa_divide_up(entry->elements, STRETCH_ELEMENTS) : 0;
    }
    return count;
}

fa_optimizer_state fa_optimizer_describe(const fa_optimizer_options *options, const fa_schema *schema)
{
    fa_optimizer_state saved = {0};
    for (const fa_entry *entry = schema->entries; entry < schema->entries + schema->count; entry++) {
        uint64_t remainders = has_remainder(options, entry) ? array_bytes(entry) : 0;
        saved.size += state_bytes(options, entry) + remainders;
        saved.remainder_size += remainders;
    }
    saved.optimizer = fa_optimizer_steps(options) || saved.size > 0 ? options->name : NULL;
    return saved;
}

uint64_t fa_optimizer_bytes(const fa_optimizer_options *options, const fa_schema *schema)
{
    return fa_optimizer_describe(options, schema).size +
           count_stretches(options, schema) * sizeof(tensor_stretch);
}

/* ---- Opening */

static bool add_stretches(fa_optimizer *optimizer, size_t tensor, char *state, fa_error *err)
{
    const fa_entry *entry = &optimizer->schema->entries[tensor];
    fa_dtype dtype = entry->tensor->dtype;
    fa_operands operands = {
        .model = entry->tensor, .sent = entry->tensor, .accumulate = optimizer->schema->rules.accumulate};
    fa_abstract abstract;
    const fa_kernel *kernel =
        fa_schema_match(optimizer->schema, fa_op_find(FA_OP_STEP), &operands, &abstract, err);
    size_t moments = has_root(optimizer->options) ? 2 : 1;
    for (uint64_t first = 0; kernel && first < entry->elements; first += STRETCH_ELEMENTS) {
        tensor_stretch *added = &optimizer->stretches[optimizer->count++];
        char *momentum = state + first * state_size(entry);
        fa_step_args args = {
            .count = fa_min(entry->elements - first, STRETCH_ELEMENTS),
            .rule = &optimizer->rule,
            .model = fa_schema_values(optimizer->schema, entry, first),
            .momentum = momentum,
            .root = moments > 1 ? momentum + array_bytes(entry) : NULL,
            .master = fa_step_has_master(dtype) ? momentum + moments * array_bytes(entry) : NULL,
            .peak = &added->peak,
        };
        *added = (tensor_stretch){tensor, first, kernel, args};
    }
    return kernel != NULL;
}

static void add_remainders(fa_optimizer *optimizer, size_t tensor, float *remainders)
{
    const fa_entry *entry = &optimizer->schema->entries[tensor];
    for (uint64_t first = 0; first < entry->elements; first += STRETCH_ELEMENTS) {
        fa_step_args args = {.count = fa_min(entry->elements - first, STRETCH_ELEMENTS),
                             .model = fa_schema_values(optimizer->schema, entry, first)};
        optimizer->stretches[optimizer->count++] =
            (tensor_stretch){tensor, first, .args = args, .remainders = remainders + first};
    }
}

static bool lay_out(fa_optimizer *optimizer, fa_error *err)
{
    const fa_schema *schema = optimizer->schema;
    optimizer->saved.data = fa_pages_map(optimizer->saved.size, err);
    optimizer->stretches =
        calloc(count_stretches(optimizer->options, schema) + 1, sizeof *optimizer->stretches);
    bool ok = optimizer->saved.data && (optimizer->stretches || fa_fail_memory(err));
    uint64_t offset = 0;
    for (size_t tensor = 0; ok && tensor < schema->count; tensor++) {
        uint64_t bytes = state_bytes(optimizer->options, &schema->entries[tensor]);
        ok = bytes == 0 || add_stretches(optimizer, tensor, optimizer->saved.data + offset, err);
        offset += bytes;
    }
    for (size_t tensor = 0; ok && tensor < schema->count; tensor++) {
        if (has_remainder(optimizer->options, &schema->entries[tensor])) {
            add_remainders(optimizer, tensor, (void *)(optimizer->saved.data + offset));
            offset += array_bytes(&schema->entries[tensor]);
        }
    }
    return ok;
}

/* A run begins with moments and remainders of zero, and with masters that are the model. */
static bool load(const fa_optimizer *optimizer, uint64_t version, const char *values, fa_error *err)
{
    if (version > 0) {
        return fa_optimizer_state_load(optimizer->state, version, &optimizer->saved, err);
    }
    for (const tensor_stretch *at = optimizer->stretches; at < optimizer->stretches + optimizer->count;
         at++) {
        fa_dtype dtype = optimizer->schema->entries[at->tensor].tensor->dtype;
        const char *model = values + ((const char *)at->args.model - optimizer->schema->values);
        float *master = at->args.master;
        for (size_t i = 0; master && i < at->args.count; i++) {
            master[i] = (float)fa_scalar_load(dtype, model, i);
        }
    }
    return true;
}

fa_optimizer *fa_optimizer_open(const fa_optimizer_options *options, const fa_state *state,
                                const fa_schema *schema, uint64_t version, fa_error *err)
{
    fa_optimizer *optimizer = malloc(sizeof *optimizer);
    if (!optimizer) {
        fa_fail_memory(err);
        return NULL;
    }
    *optimizer = (fa_optimizer){options, state, schema, fa_optimizer_describe(options, schema)};
    if (optimizer->saved.optimizer &&
        !(lay_out(optimizer, err) && load(optimizer, version, schema->values, err))) {
        fa_optimizer_free(optimizer);
        return NULL;
    }
    return optimizer;
}

bool fa_optimizer_restore(fa_optimizer *optimizer, uint64_t version, const char *values, fa_error *err)
{
    if (version == 0 && optimizer->saved.size > 0) {
        memset(optimizer->saved.data, 0, optimizer->saved.size);
    }
    return !optimizer->saved.optimizer || load(optimizer, version, values, err);
}

void fa_optimizer_count_from(fa_optimizer *optimizer, uint64_t version, uint64_t steps)
{
    optimizer->undone = version - steps;
}

void fa_optimizer_free(fa_optimizer *optimizer)
{
    if (optimizer) {
        fa_pages_unmap(optimizer->saved.data, optimizer->saved.size);
        free(optimizer->stretches);
        free(optimizer);
    }
}

/* ---- Stepping */

static bool was_sent(const fa_optimizer *optimizer, const tensor_stretch *at)
{
    const fa_tensor_sum *sent = &optimizer->aggregate->tensors[at->tensor];
    return at->remainders ? sent->has_sum : sent->totals.weight > 0;
}

static bool step_stretch(void *context, size_t index, void *scratch, fa_error *err)
{
    (void)err;
    const fa_optimizer *optimizer = context;
    tensor_stretch *at = &optimizer->stretches[index];
    if (!was_sent(optimizer, at)) {
        return true;
    }
    const fa_tensor_sum *sent = &optimizer->aggregate->tensors[at->tensor];
    const fa_entry *entry = &optimizer->schema->entries[at->tensor];
    void *sum = fa_aggregate_sum(optimizer->aggregate, entry, at->first);
    if (at->remainders) {
        fa_mean_args mean = {
            .count = at->args.count, .sum = sum, .totals = &sent->totals, .model = at->args.model};
        at->peak = fa_mean_with_remainder(&mean, entry->tensor->dtype, entry->sum_dtype, at->remainders);
        return true;
    }
    if (!sent->has_sum) { /* only empty deltas came: they are zeros, and the momentum carries on */
        memset(sum, 0, at->args.count * fa_dtype_size(optimizer->schema->rules.accumulate));
    }
    fa_step_args args = at->args;
    args.sum = sum;
    args.totals = &sent->totals;
    at->kernel->launch(&(fa_launch){.step = &args, .workspace = scratch});
    return true;
}

void fa_optimizer_step(fa_optimizer *optimizer, fa_aggregate *aggregate, fa_team *team, uint64_t version,
                       fa_tensor_notes *notes)
{
    if (optimizer->count == 0) {
        return;
    }
    optimizer->aggregate = aggregate;
    if (fa_optimizer_steps(optimizer->options)) {
        optimizer->rule = fa_optimizer_rule(optimizer->options, version - optimizer->undone);
    }
    bool worth_sharing = optimizer->saved.size > STRETCH_ELEMENTS * sizeof(double);
    fa_error never;
    fa_team_run(team, step_stretch, optimizer, optimizer->count, worth_sharing, &never);
    for (const tensor_stretch *at = optimizer->stretches; at < optimizer->stretches + optimizer->count;
         at++) {
        if (was_sent(optimizer, at)) {
            double peak = at->first == 0 ? at->peak : fmax(at->peak, notes[at->tensor].peak);
            notes[at->tensor] = (fa_tensor_notes){.peak = peak, .changed_in = version};
        }
    }
    for (const tensor_stretch *at = optimizer->stretches; at < optimizer->stretches + optimizer->count;
         at++) {
        aggregate->tensors[at->tensor].has_sum = false;
    }
}

bool fa_optimizer_save(const fa_optimizer *optimizer, uint64_t version, fa_error *err)
{
    return !optimizer->saved.optimizer ||
           fa_optimizer_state_save(optimizer->state, version, &optimizer->saved, err);
}
