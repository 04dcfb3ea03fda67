/* Mean in plain C. docs/reference/numerics.md gives the reasoning behind the rounding of integers. */
#include <float.h>

#include "kernels/exact.h"
#include "kernels/mean/mean.h"
#include "kernels/mean/scalar.h"

FA_INLINE void mean_floats(const fa_launch *launch, fa_dtype model, fa_dtype sum)
{
    fa_mean_from(&launch->mean, 0, model, sum);
}

/* How far rounding may have moved the sum of a true tie. Values of both signs can cancel and leave an error
 * that is large beside the sum, so it is reckoned as for a mean of at least `cancelled`. */
FA_INLINE double tie_slack(double sum, const fa_totals *totals, double cancelled)
{
    double size = fabs(sum) + cancelled * totals->weight;
    double slack = fa_clamp((double)(totals->count + 1) * DBL_EPSILON * size, 0, totals->weight * 0x1p-10);
    /* Here whole weights give an exact sum, which is a tie or at least 1/2 from one: never blur the two. */
    bool may_be_exact = fabs(sum) < 0x1p53 && totals->weight < 0x1p53;
    return may_be_exact ? fa_clamp(slack, 0, 0.25) : slack;
}

/* A boolean is the same thing: the majority is the nearer of 0 and 1, and the even one is false. */
FA_INLINE void mean_integers(const fa_launch *launch, fa_dtype model, fa_dtype sum)
{
    const fa_mean_args *args = &launch->mean;
    double weight = args->totals->weight;
    double cancelled = fa_clamp(-fa_lowest_integer(model), 0, 0x1p15);
    for (size_t i = 0; i < args->count; i++) {
        double total = fa_element_load(sum, args->sum, i);
        double below = floor(total / weight);
        double past_tie = fma(-(below + 0.5), weight, total);
        bool is_tie = fabs(past_tie) <= tie_slack(total, args->totals, cancelled);
        double mean = below + (is_tie ? (int64_t)below % 2 != 0 : past_tie > 0);
        fa_element_store(model, args->model, i,
                         fa_clamp(mean, fa_lowest_integer(model), fa_highest_integer(model)));
    }
}

FA_INLINE void mean_exact(const fa_launch *launch, fa_dtype model, fa_dtype sum)
{
    const fa_mean_args *args = &launch->mean;
    for (size_t i = 0; i < args->count; i++) {
        const fa_exact *total = fa_input_at(sum, args->sum, i);
        bool negative = fa_exact_is_negative(*total);
        uint64_t size =
            fa_exact_divide(negative ? fa_exact_negate(*total) : *total, args->totals->exact_weight);
        *(uint64_t *)fa_output_at(model, args->model, i) = negative ? -size : size;
    }
}

FA_REGISTER_2(fa_mean_reference, FA_OP_MEAN, FA_MEAN_PARAMS, FA_FLOATS_AND_SUMS, REFERENCE, ANY,
              fa_create_plain, mean_floats);
FA_REGISTER_2(fa_mean_integer_reference, FA_OP_MEAN, FA_MEAN_PARAMS, FA_SMALL_INTEGERS_AND_SUM, REFERENCE,
              ANY, fa_create_plain, mean_integers);
FA_REGISTER_2(fa_mean_exact_reference, FA_OP_MEAN, FA_MEAN_PARAMS, FA_WIDE_INTEGERS_AND_SUM, REFERENCE, ANY,
              fa_create_plain, mean_exact);
