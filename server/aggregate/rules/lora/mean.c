#include "server/aggregate/rules/lora/mean.h"

#include <math.h>

#include "core/pager.h"
#include "core/scalar.h"
#include "kernels/convert/convert.h"
#include "kernels/totals.h"
#include "kernels/truncate/truncate.h"
#include "server/aggregate/rules/lora/split.h"
#include "server/aggregate/rules/tiles.h"

/* A factor whose values are being read or written in order, and the same factor as `rank` vectors. A has one
 * vector after another, and B has them side by side. */
typedef struct {
    const fa_entry *entry;
    size_t rank, length;
} factor;

static factor factor_of(const fa_entry *entry, size_t rank)
{
    return (factor){entry, rank, fa_lora_length(entry->tensor, entry->short_axis)};
}

/* Returns where an element of the tensor is among the vectors. */
static size_t place_of(const factor *self, size_t element)
{
    return self->entry->short_axis == 0 ? element
                                        : element % self->rank * self->length + element / self->rank;
}

/* Reads the factor from an update, or from the model if that is NULL. */
static bool read_factor(const fa_schema *schema, const fa_staged_update *update, factor from, double scale,
                        double *vectors, char *scratch, fa_error *err)
{
    const fa_part *part = update ? fa_buffered_part(update, from.entry) : NULL;
    const fa_kernel *convert =
        fa_tiles_match_convert(schema, part ? part->dtype : from.entry->tensor->dtype, FA_F64, err);
    if (!convert) {
        return false;
    }
    double *wide = (void *)(scratch + FA_PIECE_SCRATCH);
    size_t elements = from.rank * from.length;
    for (size_t first = 0; first < elements; first += FA_PIECE_VALUES) {
        fa_piece piece = {.first = first, .count = fa_min(elements - first, FA_PIECE_VALUES)};
        if (!part) {
            piece.values = fa_schema_values(schema, from.entry, first);
        } else if (!fa_piece_read_run(update, part, scratch, &piece, err)) {
            return false;
        }
        fa_convert_args args = {.count = piece.count,
                                .values = piece.values,
                                .scale = scale,
                                .limit = FA_LARGEST_FACTOR,
                                .row = wide};
        convert->launch(&(fa_launch){.convert = &args});
        for (size_t i = 0; i < piece.count; i++) {
            vectors[place_of(&from, first + i)] = wide[i];
        }
        fa_pager_trim();
    }
    return true;
}

/* What is stored is the new value itself, with a weight of 1. */
static void store_factor(fa_aggregate *aggregate, factor to, const double *vectors)
{
    const fa_entry *entry = to.entry;
    aggregate->tensors[entry - aggregate->schema->entries] =
        (fa_tensor_sum){.totals = fa_totals_of(1, false), .has_sum = true};
    void *sum = fa_aggregate_sum(aggregate, entry, 0);
    double limit = fa_dtype_max(entry->tensor->dtype);
    for (size_t i = 0; i < entry->elements; i++) {
        fa_pager_trim_at(i);
        fa_scalar_store(entry->sum_dtype, sum, i, fmax(-limit, fmin(vectors[place_of(&to, i)], limit)));
    }
}

static double weight_of(const fa_staged_update *update)
{
    return update->terms[FA_PARAMETER].weight;
}

/* Each update's share of the weight goes into its B. */
static bool stack_factors(const fa_rule_context *rule, const fa_lora_pair *pair, fa_truncate_args *args,
                          void *scratch, fa_error *err)
{
    const fa_update_buffer *buffer = rule->update_buffer;
    double total = 0;
    for (size_t k = 0; k < buffer->count; k++) {
        total += weight_of(buffer->updates[k]);
    }
    for (size_t k = 0; k < buffer->count; k++) {
        const fa_staged_update *update = buffer->updates[k];
        size_t rank = fa_lora_sent_rank(fa_buffered_part(update, pair->a));
        if (!read_factor(rule->schema, update, factor_of(pair->a, rank), 1,
                         args->right + args->terms * args->columns, scratch, err) ||
            !read_factor(rule->schema, update, factor_of(pair->b, rank), weight_of(update) / total,
                         args->left + args->terms * args->rows, scratch, err)) {
            return false;
        }
        args->terms += rank;
    }
    return true;
}

uint64_t fa_lora_mean_bytes(fa_lora_sizes sizes, uint64_t updates)
{
    uint64_t terms = updates * sizes.rank;
    return sizeof(double) * ((terms + sizes.rank) * (sizes.in + sizes.out) + terms +
                             fa_truncate_room(terms, sizes.out, sizes.in));
}

/* Divides the memory that fa_lora_mean_bytes counts. There are no terms yet. */
static fa_truncate_args lay_out(fa_lora_sizes sizes, size_t updates, double *memory)
{
    size_t terms = updates * sizes.rank;
    fa_truncate_args args = {.rows = sizes.out, .columns = sizes.in, .left = memory};
    args.right = args.left + terms * sizes.out;
    args.left_vectors = args.right + terms * sizes.in;
    args.right_vectors = args.left_vectors + sizes.rank * sizes.out;
    args.values = args.right_vectors + sizes.rank * sizes.in;
    args.room = args.values + terms;
    return args;
}

static bool truncate_stacks(const fa_schema *schema, fa_truncate_args *args, size_t rank,
                            fa_lora_squares *squares, fa_error *err)
{
    fa_abstract abstract;
    fa_operands operands = {.sent = &(fa_tensor){.name = "factors", .dtype = FA_F64}};
    const fa_kernel *kernel = fa_schema_match(schema, fa_op_find(FA_OP_TRUNCATE), &operands, &abstract, err);
    if (!kernel) {
        return false;
    }
    size_t count = fa_truncate_rank(args->terms, args->rows, args->columns);
    args->kept = fa_min(count, rank);
    kernel->launch(&(fa_launch){.truncate = args});
    *squares = (fa_lora_squares){0};
    for (size_t k = 0; k < count; k++) {
        double square = args->values[k] * args->values[k];
        squares->whole += square;
        squares->lost += k < rank ? 0 : square;
    }
    return true;
}

bool fa_lora_mean(const fa_rule_context *rule, const fa_lora_pair *pair, void *memory, void *scratch,
                  fa_lora_squares *squares, fa_error *err)
{
    size_t rank = pair->a->tensor->shape[0];
    factor a = factor_of(pair->a, rank), b = factor_of(pair->b, rank);
    fa_truncate_args args =
        lay_out((fa_lora_sizes){rank, a.length, b.length}, rule->update_buffer->count, memory);
    double *previous = memory; /* once the stacks are of no more use */
    if (!stack_factors(rule, pair, &args, scratch, err) ||
        !truncate_stacks(rule->schema, &args, rank, squares, err) ||
        !read_factor(rule->schema, NULL, pair->is_embedding ? b : a, 1, previous, scratch, err)) {
        return false;
    }
    fa_vectors of_a = {args.right_vectors, a.length}, of_b = {args.left_vectors, b.length};
    fa_lora_split_run(&(fa_lora_split){.rank = rank,
                                       .found = args.kept,
                                       .singular_values = args.values,
                                       .basis = pair->is_embedding ? of_b : of_a,
                                       .other = pair->is_embedding ? of_a : of_b,
                                       .previous = previous});
    store_factor(rule->aggregate, a, of_a.values);
    store_factor(rule->aggregate, b, of_b.values);
    return true;
}
