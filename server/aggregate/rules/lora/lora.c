/* LoRA of mixed ranks. Each pair of factors becomes the best approximation, at the model's rank, of the
 * weighted mean of the products B A. Every other tensor is averaged.
 *
 * A lane is one thread with the memory for one pair. The updates are put in order of name first, so that
 * neither the order of arrival nor the number of lanes changes the result. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "core/checked.h"
#include "core/pages.h"
#include "fedagg/v1/fedagg.pb-c.h"
#include "server/aggregate/rules/blas_memory.h"
#include "server/aggregate/rules/lora/mean.h"

enum {
    MOST_TERMS = 4096,        /* the ranks of a round's updates added up: an SVD takes time in their cube */
    MOST_STACKED = INT32_MAX, /* elements in one matrix, since LAPACK's integers have 32 bits */
    MEMORY_FOR_LANES = 128 << 20, /* further lanes are used only while they all fit in this */
};

typedef struct {
    fa_lora_squares *squares; /* of the round that has closed, by the entry of each pair's A */
    size_t count;
    bool has_result;
} lora;

typedef struct {
    const fa_rule_context *rule;
    size_t lanes;
    uint64_t lane_bytes;
} closing;

/* ---- Options and sizes */

static bool check_options(const fa_aggregate_options *options, fa_error *err)
{
    const char *other = fa_optimizer_steps(&options->optimizer) ? "--optimizer"
                        : options->clip_norm > 0                ? "--clip-norm"
                                                                : NULL;
    return !other || fa_fail(err, FA_INVALID,
                             "--aggregator lora cannot be combined with %s: that works on the change of each "
                             "value, and the factors are rotated in every round",
                             other);
}

/* Reads only the entries' tensors, since a model's header is checked before there is a whole schema. */
static fa_lora_sizes largest_sizes(const fa_schema *schema)
{
    fa_lora_sizes most = {0};
    for (const fa_entry *entry = schema->entries; entry < schema->entries + schema->count; entry++) {
        uint8_t axis;
        if (!entry->frozen && fa_lora_is_factor(entry->tensor, &axis)) {
            uint64_t *length = axis == 0 ? &most.in : &most.out;
            *length = fa_max(*length, fa_lora_length(entry->tensor, axis));
            most.rank = axis == 0 ? fa_max(most.rank, entry->tensor->shape[0]) : most.rank;
        }
    }
    return most;
}

static uint64_t most_updates(fa_lora_sizes sizes)
{
    uint64_t terms = fa_min(MOST_TERMS, MOST_STACKED / fa_max(fa_max(sizes.in, sizes.out), 1));
    return terms / fa_max(sizes.rank, 1);
}

static bool check_round_size(const fa_aggregate_options *options, const fa_schema *schema, fa_error *err)
{
    fa_lora_sizes sizes = largest_sizes(schema);
    return sizes.rank == 0 || fa_max(options->clients_per_round, 1) <= most_updates(sizes) ||
           fa_fail(
               err, FA_LIMIT_EXCEEDED,
               "--aggregator lora stacks the factors of a whole round, so with this model's rank of %" PRIu64
               ", --clients-per-round can be at most %" PRIu64 "; lower either of them",
               sizes.rank, most_updates(sizes));
}

static closing plan_lanes(const fa_aggregate_options *options, const fa_schema *schema, uint64_t updates)
{
    uint64_t bytes = fa_lora_mean_bytes(largest_sizes(schema), updates);
    uint64_t lanes = fa_min(options->threads, MEMORY_FOR_LANES / (bytes + FA_BLAS_BUFFER));
    return (closing){.lanes = fa_max(lanes, 1), .lane_bytes = bytes};
}

/* A smaller round may use more lanes than a full one. */
static uint64_t memory(const fa_aggregate_options *options, const fa_schema *schema)
{
    uint64_t lane =
        plan_lanes(options, schema, fa_max(options->clients_per_round, 1)).lane_bytes + FA_BLAS_BUFFER;
    return fa_max(lane, fa_min(options->threads * lane, MEMORY_FOR_LANES)) +
           schema->count * sizeof(fa_lora_squares);
}

/* ---- A round */

static bool open_state(fa_rule_context *rule, fa_error *err)
{
    lora *self = rule->state = calloc(1, sizeof *self);
    if (self) {
        self->count = rule->schema->count;
        self->squares = calloc(self->count, sizeof *self->squares);
    }
    return (self && self->squares) || fa_fail_memory(err);
}

static void close_state(void *state)
{
    lora *self = state;
    if (self) {
        free(self->squares);
        free(self);
    }
}

static void begin_round(void *state)
{
    ((lora *)state)->has_result = false;
}

static bool close_lane(void *context, size_t lane, void *scratch, fa_error *err)
{
    const closing *all = context;
    const fa_schema *schema = all->rule->schema;
    const lora *self = all->rule->state;
    void *pages = fa_pages_map(all->lane_bytes, err);
    bool ok = pages != NULL;
    for (size_t i = 0, seen = 0; ok && i < schema->count; i++) {
        fa_lora_pair pair;
        if (fa_lora_pair_of(schema, &schema->entries[i], &pair) && seen++ % all->lanes == lane) {
            ok = fa_lora_mean(all->rule, &pair, pages, scratch, &self->squares[i], err);
        }
    }
    fa_pages_unmap(pages, all->lane_bytes);
    return ok;
}

static bool finish_round(const fa_rule_context *rule, fa_error *err)
{
    lora *self = rule->state;
    fa_update_buffer *buffer = rule->update_buffer;
    if (buffer->count == 0) {
        return true;
    }
    closing all = plan_lanes(rule->options, rule->schema, buffer->count);
    all.rule = rule;
    fa_update_buffer_sort_by_name(buffer);
    fa_update_buffer_wake(buffer);
    self->has_result = fa_engine_fold_afresh(rule->engine, buffer->updates, buffer->count, err) &&
                       fa_team_run(fa_engine_team(rule->engine), close_lane, &all, all.lanes, true, err);
    fa_update_buffer_rest(buffer);
    return self->has_result;
}

static void describe_round(const void *state, Fedagg__V1__RoundSummary *summary)
{
    const lora *self = state;
    if (!self->has_result) {
        return;
    }
    fa_lora_squares sum = {0};
    for (size_t i = 0; i < self->count; i++) {
        sum.whole += self->squares[i].whole;
        sum.lost += self->squares[i].lost;
    }
    summary->truncation_case = FEDAGG__V1__ROUND_SUMMARY__TRUNCATION_TRUNCATION_ERROR;
    summary->truncation_error = sum.whole > 0 ? sqrt(sum.lost / sum.whole) : 0;
}

const fa_rule fa_rule_lora = {.buffers_updates = true,
                              .needs_whole = true,
                              .check_options = check_options,
                              .check_model = fa_lora_check_model,
                              .check_round_size = check_round_size,
                              .memory = memory,
                              .address_space = fa_blas_address_space,
                              .may_be_shorter = fa_lora_is_factor,
                              .admit = fa_lora_check_ranks,
                              .open = open_state,
                              .close = close_state,
                              .begin_round = begin_round,
                              .finish = finish_round,
                              .describe_round = describe_round};
