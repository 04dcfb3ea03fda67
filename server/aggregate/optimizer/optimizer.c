/* The state is one block, which is saved as it lies, so its layout is part of the stored format. Each tensor
 * that is optimised has, in the schema's order: its momentum, the root of its second moment if the optimiser
 * has one, and its master weights if its type has them. After all of those come the remainders, in the
 * same order: f64 for an f64 tensor, and otherwise f32. Each array is padded to a multiple of 64 bytes. */
#include "server/aggregate/optimizer/optimizer.h"

#include <stdlib.h>
#include <string.h>

#include "core/checked.h"
#include "core/pager.h"
#include "core/scalar.h"
#include "kernels/quantize/quantize.h"
#include "server/aggregate/optimizer/methods.h"
#include "server/aggregate/optimizer/remainder.h"
#include "server/model/delta.h"

enum {
    ARRAY_ALIGNMENT = 64,
    STRETCH_VALUES = 16 * FA_QUANTIZE_BLOCK, /* quantised at once, within the first-level cache */
};

/* Where one tensor's arrays are in the block. Those that it does not have are NULL. */
typedef struct {
    const fa_kernel *kernel; /* NULL unless the tensor is stepped */
    char *momentum, *root, *master, *remainders;
    const fa_kernel *quantize, *mean; /* if it has a part in the delta; that mean is in the state's type */
} tensor_state;

struct fa_optimizer {
    const fa_optimizer_options *options;
    const fa_state *state;
    const fa_schema *schema;
    fa_optimizer_state saved; /* the block that goes to disk with each version */
    char *delta;              /* that the last step made, under --download-compression */
    tensor_state *tensors;    /* NULL if there is no state */
    uint64_t undone;          /* versions that are not steps behind the state */
    fa_step_rule rule;        /* of the step that is under way */
};

/* ---- The layout */

static bool is_optimised(const fa_optimizer_options *options, const fa_entry *entry)
{
    return fa_optimizer_steps(options) && entry->purpose == FA_PARAMETER && !entry->frozen;
}

/* An optimiser's master weights do the same job. */
static bool has_remainder(const fa_optimizer_options *options, const fa_entry *entry)
{
    bool is_narrow = entry->tensor->dtype == FA_F16 || entry->tensor->dtype == FA_BF16;
    return (is_narrow ? !entry->frozen && !is_optimised(options, entry) : entry->delta_bytes > 0) &&
           !entry->may_be_shorter && !options->drops_remainders;
}

static bool has_root(const fa_optimizer_options *options)
{
    fa_step_form form = fa_optimizer_rule(options, 0).form;
    return form == FA_STEP_ADAPTIVE || form == FA_STEP_SIGNED;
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

fa_optimizer_state fa_optimizer_describe(const fa_optimizer_options *options, const fa_schema *schema)
{
    fa_optimizer_state saved = {0};
    for (const fa_entry *entry = schema->entries; entry < schema->entries + schema->count; entry++) {
        uint64_t remainders = has_remainder(options, entry) ? array_bytes(entry) : 0;
        saved.size += state_bytes(options, entry) + remainders;
        saved.remainder_size += schema->delta_bytes > 0 ? 0 : remainders; /* with deltas they must be there */
    }
    saved.optimizer = fa_optimizer_steps(options) || saved.size > 0 ? options->name : NULL;
    return saved;
}

uint64_t fa_optimizer_bytes(const fa_optimizer_options *options, const fa_schema *schema)
{
    fa_optimizer_state saved = fa_optimizer_describe(options, schema);
    return saved.optimizer ? saved.size + schema->delta_bytes + schema->count * sizeof(tensor_state) : 0;
}

/* ---- Opening */

static bool place_moments(fa_optimizer *optimizer, size_t tensor, char *state, fa_error *err)
{
    const fa_entry *entry = &optimizer->schema->entries[tensor];
    fa_operands operands = {
        .model = entry->tensor, .sent = entry->tensor, .accumulate = optimizer->schema->rules.accumulate};
    fa_abstract abstract;
    size_t moments = has_root(optimizer->options) ? 2 : 1;
    optimizer->tensors[tensor] = (tensor_state){
        .kernel = fa_schema_match(optimizer->schema, fa_op_find(FA_OP_STEP), &operands, &abstract, err),
        .momentum = state,
        .root = moments > 1 ? state + array_bytes(entry) : NULL,
        .master = fa_step_has_master(entry->tensor->dtype) ? state + moments * array_bytes(entry) : NULL,
    };
    return optimizer->tensors[tensor].kernel != NULL;
}

static bool lay_out(fa_optimizer *optimizer, fa_error *err)
{
    const fa_schema *schema = optimizer->schema;
    optimizer->saved.data = fa_pager_allocate(optimizer->saved.size, err);
    optimizer->tensors = calloc(schema->count, sizeof *optimizer->tensors);
    bool ok = optimizer->saved.data && (optimizer->tensors || fa_fail_memory(err));
    uint64_t offset = 0;
    for (size_t tensor = 0; ok && tensor < schema->count; tensor++) {
        uint64_t bytes = state_bytes(optimizer->options, &schema->entries[tensor]);
        ok = bytes == 0 || place_moments(optimizer, tensor, optimizer->saved.data + offset, err);
        offset += bytes;
    }
    for (size_t tensor = 0; ok && tensor < schema->count; tensor++) {
        if (has_remainder(optimizer->options, &schema->entries[tensor])) {
            optimizer->tensors[tensor].remainders = optimizer->saved.data + offset;
            offset += array_bytes(&schema->entries[tensor]);
        }
    }
    return ok;
}

static bool match_delta_kernels(const fa_schema *schema, const fa_entry *entry, tensor_state *state,
                                fa_error *err)
{
    fa_abstract abstract;
    fa_tensor wide = *entry->tensor;
    wide.dtype = fa_step_state_dtype(wide.dtype);
    fa_operands operands = {.model = &wide, .accumulate = schema->rules.accumulate};
    state->mean = fa_schema_match(schema, fa_op_find(FA_OP_MEAN), &operands, &abstract, err);
    operands.model = entry->tensor;
    state->quantize =
        state->mean ? fa_schema_match(schema, fa_op_find(FA_OP_QUANTIZE), &operands, &abstract, err) : NULL;
    return state->quantize != NULL;
}

static bool prepare_delta(fa_optimizer *optimizer, fa_error *err)
{
    const fa_schema *schema = optimizer->schema;
    if (schema->delta_bytes == 0) {
        return true;
    }
    optimizer->delta = fa_pager_allocate(schema->delta_bytes, err);
    bool ok = optimizer->delta != NULL;
    for (size_t tensor = 0; ok && tensor < schema->count; tensor++) {
        const fa_entry *entry = &schema->entries[tensor];
        ok = entry->delta_bytes == 0 || match_delta_kernels(schema, entry, &optimizer->tensors[tensor], err);
    }
    return ok;
}

static void copy_to_master(float *master, const fa_entry *entry, const char *values)
{
    for (uint64_t first = 0; first < entry->elements; first += FA_PIECE_VALUES) {
        for (uint64_t i = first; i < fa_min(first + FA_PIECE_VALUES, entry->elements); i++) {
            master[i] = (float)fa_scalar_load(entry->tensor->dtype, values + entry->offset, i);
        }
        fa_pager_trim();
    }
}

/* A run begins with moments and remainders of zero, and with masters that are the model. */
static bool load(const fa_optimizer *optimizer, uint64_t version, const char *values, fa_error *err)
{
    if (version > 0) {
        return fa_optimizer_state_load(optimizer->state, version, &optimizer->saved, err);
    }
    for (size_t tensor = 0; tensor < optimizer->schema->count; tensor++) {
        void *master = optimizer->tensors[tensor].master;
        if (master) {
            copy_to_master(master, &optimizer->schema->entries[tensor], values);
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
    if (optimizer->saved.optimizer && !(lay_out(optimizer, err) && prepare_delta(optimizer, err) &&
                                        load(optimizer, version, schema->values, err))) {
        fa_optimizer_free(optimizer);
        return NULL;
    }
    return optimizer;
}

bool fa_optimizer_restore(fa_optimizer *optimizer, uint64_t version, const char *values, fa_error *err)
{
    if (version == 0 && optimizer->saved.size > 0) {
        fa_pager_zero(optimizer->saved.data, optimizer->saved.size);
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
        fa_pager_free(optimizer->saved.data, optimizer->saved.size);
        fa_pager_free(optimizer->delta, optimizer->schema->delta_bytes);
        free(optimizer->tensors);
        free(optimizer);
    }
}

/* ---- Stepping */

bool fa_optimizer_steps_tensor(const fa_optimizer *optimizer, size_t tensor)
{
    return optimizer->tensors && optimizer->tensors[tensor].kernel;
}

bool fa_optimizer_has_state(const fa_optimizer *optimizer, size_t tensor)
{
    return optimizer->tensors && (optimizer->tensors[tensor].kernel || optimizer->tensors[tensor].remainders);
}

void fa_optimizer_begin_step(fa_optimizer *optimizer, uint64_t version)
{
    if (fa_optimizer_steps(optimizer->options)) {
        optimizer->rule = fa_optimizer_rule(optimizer->options, version - optimizer->undone);
    }
}

static double step(const fa_optimizer *optimizer, size_t tensor, uint64_t first, const fa_mean_args *piece,
                   void *workspace)
{
    const fa_entry *entry = &optimizer->schema->entries[tensor];
    const tensor_state *state = &optimizer->tensors[tensor];
    uint64_t offset = first * state_size(entry);
    double peak = 0;
    fa_step_args args = {.count = piece->count,
                         .rule = &optimizer->rule,
                         .sum = piece->sum,
                         .totals = piece->totals,
                         .model = piece->model,
                         .momentum = state->momentum + offset,
                         .root = state->root ? state->root + offset : NULL,
                         .master = state->master ? state->master + offset : NULL,
                         .peak = &peak};
    state->kernel->launch(&(fa_launch){.step = &args, .workspace = workspace});
    return peak;
}

/* The mean or the step works on a copy, so that the model then moves only by what the delta says. */
static double move_by_delta(const fa_optimizer *optimizer, size_t tensor, uint64_t first,
                            const fa_mean_args *stretch, void *workspace)
{
    const fa_entry *entry = &optimizer->schema->entries[tensor];
    const tensor_state *state = &optimizer->tensors[tensor];
    _Alignas(ARRAY_ALIGNMENT) char wanted[STRETCH_VALUES * sizeof(double)];
    fa_mean_args copy = *stretch;
    copy.model = wanted;
    if (state->kernel) {
        memcpy(wanted, stretch->model, copy.count * fa_dtype_size(entry->tensor->dtype));
        step(optimizer, tensor, first, &copy, workspace);
    } else {
        fa_widen_to_state(entry->tensor->dtype, stretch->model, copy.count, wanted);
        state->mean->launch(&(fa_launch){.mean = copy, .workspace = workspace});
    }
    uint64_t offset = first * state_size(entry);
    char *part = optimizer->delta + entry->delta_offset;
    double peak = 0;
    fa_quantize_args args = {.count = copy.count,
                             .wanted = state->master ? state->master + offset : wanted,
                             .remainders = state->remainders ? state->remainders + offset : NULL,
                             .model = stretch->model,
                             .scales = part + fa_delta_scales_at(first),
                             .codes = (int8_t *)part + fa_delta_codes_at(entry, first),
                             .peak = &peak};
    state->quantize->launch(&(fa_launch){.quantize = &args, .workspace = workspace});
    return peak;
}

double fa_optimizer_apply(const fa_optimizer *optimizer, size_t tensor, uint64_t first,
                          const fa_mean_args *piece, void *workspace)
{
    const fa_entry *entry = &optimizer->schema->entries[tensor];
    const tensor_state *state = &optimizer->tensors[tensor];
    if (!state->quantize) {
        return state->kernel ? step(optimizer, tensor, first, piece, workspace)
                             : fa_mean_with_remainder(piece, entry->tensor->dtype, entry->sum_dtype,
                                                      (float *)state->remainders + first);
    }
    double peak = 0;
    for (size_t done = 0; done < piece->count; done += STRETCH_VALUES) {
        fa_mean_args stretch = {.count = fa_min(piece->count - done, STRETCH_VALUES),
                                .sum = (const char *)piece->sum + done * fa_dtype_size(entry->sum_dtype),
                                .totals = piece->totals,
                                .model = (char *)piece->model + done * fa_dtype_size(entry->tensor->dtype)};
        peak = fmax(peak, move_by_delta(optimizer, tensor, first + done, &stretch, workspace));
    }
    return peak;
}

void fa_optimizer_skip(const fa_optimizer *optimizer, size_t tensor)
{
    const fa_entry *entry = &optimizer->schema->entries[tensor];
    if (optimizer->delta && entry->delta_bytes > 0) {
        fa_delta_clear_part(entry, optimizer->delta + entry->delta_offset);
    }
}

const char *fa_optimizer_delta(const fa_optimizer *optimizer)
{
    return optimizer->delta;
}

bool fa_optimizer_save(const fa_optimizer *optimizer, uint64_t version, fa_error *err)
{
    return !optimizer->saved.optimizer ||
           fa_optimizer_state_save(optimizer->state, version, &optimizer->saved, err);
}
