#include "server/aggregate/rules/middle.h"

#include "kernels/convert/convert.h"
#include "kernels/order/order.h"
#include "kernels/totals.h"

typedef struct {
    const fa_aggregate *aggregate;
    fa_middle middle;
} taking;

static bool narrow_to_mean(const fa_schema *schema, const fa_tile *tile, size_t kept, void *sum,
                           fa_error *err)
{
    const fa_kernel *convert = fa_tiles_match_convert(schema, FA_F64, FA_F32, err);
    if (!convert) {
        return false;
    }
    fa_convert_args args = {.count = tile->columns,
                            .values = tile->spare,
                            .scale = 1 / (double)kept,
                            .limit = fa_dtype_max(FA_F32),
                            .row = sum};
    convert->launch(&(fa_launch){.convert = &args});
    return true;
}

/* Under --accumulate f32 the sum is still made in f64, and what is stored is the mean, with a weight of 1. */
static bool take_tile(const void *context, const fa_tile *tile, fa_error *err)
{
    const taking *self = context;
    const fa_schema *schema = self->aggregate->schema;
    size_t kept = tile->rows - 2 * self->middle.dropped;
    bool is_narrow = tile->entry->sum_dtype == FA_F32;
    if (tile->first == 0) {
        self->aggregate->tensors[tile->entry - schema->entries] = (fa_tensor_sum){
            .totals = fa_totals_of(is_narrow ? 1 : (double)kept, tile->are_deltas), .has_sum = true};
    }
    void *sum = fa_aggregate_sum(self->aggregate, tile->entry, tile->first);
    fa_order_args args = {.rows = tile->rows,
                          .columns = tile->columns,
                          .stride = tile->stride,
                          .values = tile->values,
                          .dropped = self->middle.dropped,
                          .nearest = self->middle.nearest,
                          .room = tile->room,
                          .sum = is_narrow ? tile->spare : sum};
    tile->kernel->launch(&(fa_launch){.order = &args});
    return !is_narrow || narrow_to_mean(schema, tile, kept, sum, err);
}

bool fa_middle_take(const fa_rule_context *rule, fa_middle middle, fa_error *err)
{
    fa_tile_walk walk = {.kind = middle.kind,
                         .updates = rule->update_buffer->updates,
                         .count = middle.count,
                         .op = FA_OP_ORDER,
                         .visit = take_tile,
                         .context = &(taking){rule->aggregate, middle}};
    return middle.count == 0 || fa_tiles_walk(rule, &walk, err);
}
