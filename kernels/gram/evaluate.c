/* Gram's samples, and its two evaluators. */
#include "kernels/gram/gram.h"

#include <float.h>

#include "core/checked.h"

bool fa_gram_make_sample(fa_sample *sample, fa_error *err)
{
    const fa_sample_plan *plan = &sample->plan;
    if (!fa_array_create(&sample->values, FA_F64, plan->updates, plan->elements, err) ||
        !fa_array_create(&sample->output, FA_F64, 1, plan->updates * plan->updates, err)) {
        return false;
    }
    fa_array_fill(&sample->values, sample, fa_sample_draw);
    fa_array_fill(&sample->output, sample, fa_sample_draw);
    double terms = (double)plan->elements + 1;
    sample->tolerance = terms * terms * DBL_EPSILON;
    sample->input_bytes = fa_array_bytes(&sample->values);
    sample->output_bytes = 2 * fa_array_bytes(&sample->output);
    return true;
}

void fa_gram_evaluate_reference(fa_sample *sample)
{
    size_t rows = sample->values.rows;
    double *products = fa_array_at(&sample->output, 0, 0);
    for (size_t column = 0; column < sample->plan.elements; column++) {
        for (size_t i = 0; i < rows; i++) {
            const double *left = fa_array_at(&sample->values, i, column);
            for (size_t j = 0; j <= i; j++) {
                products[i * rows + j] += *left * *(const double *)fa_array_at(&sample->values, j, column);
            }
        }
    }
}

void fa_gram_evaluate_kernel(fa_sample *sample, const fa_kernel *kernel)
{
    for (size_t first = 0; first < sample->plan.elements; first += sample->plan.piece) {
        fa_gram_args args = {.rows = sample->values.rows,
                             .columns = fa_min(sample->plan.piece, sample->plan.elements - first),
                             .stride = sample->plan.elements,
                             .values = fa_array_at(&sample->values, 0, first),
                             .products = fa_array_at(&sample->output, 0, 0)};
        kernel->launch(&(fa_launch){.gram = &args});
    }
}
