/* Norm's samples, and its two evaluators. `keys` holds the base or the scales, which the updates share. The
 * output is the sum of squares of each piece of each update. */
#include "kernels/norm/norm.h"

#include "core/checked.h"
#include "core/scalar.h"

static bool is_blocks(const fa_sample *sample)
{
    return sample->params.layout == FA_BLOCKS;
}

static bool has_keys(const fa_sample *sample)
{
    return sample->params.slots[1].role == FA_INPUT;
}

static size_t pieces(const fa_sample *sample)
{
    return fa_divide_up(sample->plan.elements, sample->plan.piece);
}

/* Such a sample has the largest value of its type, whose square needs a small unit. */
static bool is_extreme(const fa_sample *sample)
{
    return sample->plan.awkward && sample->plan.seed % 5 == 0 && sample->plan.elements > 0 &&
           !is_blocks(sample);
}

bool fa_norm_make_sample(fa_sample *sample, fa_error *err)
{
    const fa_sample_plan *plan = &sample->plan;
    const fa_slot *slots = sample->params.slots;
    size_t keys = is_blocks(sample) ? fa_divide_up(plan->elements, plan->block) : plan->elements;
    if (!fa_array_create(&sample->values, slots[0].dtype, plan->updates, plan->elements, err) ||
        !fa_array_create(&sample->keys, slots[1].dtype, has_keys(sample), keys, err) ||
        !fa_array_create(&sample->output, FA_F64, 1, plan->updates * pieces(sample), err)) {
        return false;
    }
    fa_array_fill(&sample->values, sample, fa_sample_draw);
    fa_array_fill(&sample->keys, sample, fa_sample_draw);
    if (is_extreme(sample)) {
        fa_scalar_store(slots[0].dtype, sample->values.data, plan->elements - 1,
                        fa_dtype_max(slots[0].dtype));
    }
    sample->input_bytes = fa_array_bytes(&sample->values) + fa_array_bytes(&sample->keys);
    return true;
}

static fa_norm_args piece_at(const fa_sample *sample, size_t update, size_t piece)
{
    size_t start = piece * sample->plan.piece;
    fa_norm_args args = {
        .count = fa_min(sample->plan.piece, sample->plan.elements - start),
        .values = fa_array_at(&sample->values, update, start),
        .block = sample->plan.block,
        .unit = is_extreme(sample) ? 0x1p-520 : 1,
        .squares = fa_array_at(&sample->output, 0, update * pieces(sample) + piece),
    };
    if (is_blocks(sample)) {
        args.scales = fa_array_at(&sample->keys, 0, start / args.block);
    } else if (has_keys(sample)) {
        args.base = fa_array_at(&sample->keys, 0, start);
    }
    return args;
}

static void add_squares(const fa_sample *sample, fa_norm_args args)
{
    *args.squares = 0;
    for (size_t lane = 0; lane < FA_NORM_LANES; lane++) {
        double sum = 0;
        for (size_t i = lane; i < args.count; i += FA_NORM_LANES) {
            double value = fa_scalar_load(sample->values.dtype, args.values, i);
            double scale = args.scales ? args.scales[i / args.block] : 1;
            double base = args.base ? fa_scalar_load(sample->keys.dtype, args.base, i) : 0;
            double delta = (value * scale - base) * args.unit;
            sum += delta * delta;
        }
        *args.squares += sum;
    }
}

void fa_norm_evaluate_reference(fa_sample *sample)
{
    for (size_t piece = 0; piece < pieces(sample); piece++) {
        for (size_t update = 0; update < sample->plan.updates; update++) {
            add_squares(sample, piece_at(sample, update, piece));
        }
    }
}

void fa_norm_evaluate_kernel(fa_sample *sample, const fa_kernel *kernel)
{
    for (size_t piece = 0; piece < pieces(sample); piece++) {
        for (size_t update = 0; update < sample->plan.updates; update++) {
            fa_norm_args args = piece_at(sample, update, piece);
            kernel->launch(&(fa_launch){.norm = &args, .workspace = sample->workspace});
        }
    }
}
