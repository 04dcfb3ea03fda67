/* Noise's samples, and its two evaluators. */
#include "kernels/noise/noise.h"

#include <math.h>

#include "core/checked.h"

#define DEVIATION 1.5

/* Words of nearly all zeros reach far into the tails, and those of nearly all ones give the least radii. */
static void draw_word(fa_sample *sample, fa_dtype dtype, void *element)
{
    (void)dtype;
    uint64_t word = fa_sample_random(sample);
    uint64_t kind = sample->plan.awkward ? fa_sample_random(sample) % 4 : 0;
    if (kind > 1) {
        word >>= fa_min(fa_sample_random(sample) % 96, 63);
    }
    *(uint64_t *)element = kind == 3 ? ~word : word;
}

/* Each piece has a row of words. */
bool fa_noise_make_sample(fa_sample *sample, fa_error *err)
{
    const fa_sample_plan *plan = &sample->plan;
    if (!fa_array_create(&sample->values, FA_U64, fa_divide_up(plan->elements, plan->piece),
                         fa_noise_words(fa_min(plan->piece, plan->elements)), err) ||
        !fa_array_create(&sample->output, FA_F64, 1, plan->elements, err)) {
        return false;
    }
    fa_array_fill(&sample->values, sample, draw_word);
    fa_array_fill(&sample->output, sample, fa_sample_draw);
    sample->tolerance = 0x1p-46; /* four units in the last place of the largest value */
    sample->input_bytes = fa_array_bytes(&sample->values);
    sample->output_bytes = 2 * fa_array_bytes(&sample->output);
    return true;
}

static fa_noise_args piece_at(const fa_sample *sample, size_t start)
{
    const fa_sample_plan *plan = &sample->plan;
    return (fa_noise_args){.count = fa_min(plan->piece, plan->elements - start),
                           .random = fa_array_at(&sample->values, start / plan->piece, 0),
                           .deviation = DEVIATION,
                           .sum = fa_array_at(&sample->output, 0, start)};
}

/* The odd multiple of 2^-53 in the middle of the word's share of the unit interval. */
static double midpoint(uint64_t word)
{
    return ldexp((double)(word >> 11 | 1), -53);
}

static long double normal_at(const fa_noise_args *piece, size_t index)
{
    size_t pairs = (piece->count + 1) / 2;
    const uint64_t *words = piece->random + index % pairs;
    uint64_t turn = words[2 * pairs];
    double uniform = ldexp((double)(words[0] >> 12) + midpoint(words[pairs]), -52);
    long double angle = (midpoint(turn) - 0.5L) * acosl(0);
    bool is_cosine = index / pairs == turn % 2;
    return (turn & 2 ? -1 : 1) * sqrtl(-2 * logl(uniform)) * (is_cosine ? cosl(angle) : sinl(angle));
}

void fa_noise_evaluate_reference(fa_sample *sample)
{
    for (size_t start = 0; start < sample->plan.elements; start += sample->plan.piece) {
        fa_noise_args piece = piece_at(sample, start);
        for (size_t i = 0; i < piece.count; i++) {
            piece.sum[i] = (double)(piece.sum[i] + piece.deviation * normal_at(&piece, i));
        }
    }
}

void fa_noise_evaluate_kernel(fa_sample *sample, const fa_kernel *kernel)
{
    for (size_t start = 0; start < sample->plan.elements; start += sample->plan.piece) {
        fa_noise_args piece = piece_at(sample, start);
        kernel->launch(&(fa_launch){.noise = &piece, .workspace = sample->workspace});
    }
}
