/* Step in plain C. */
#include "kernels/step/scalar.h"

FA_INLINE void step(const fa_launch *launch, fa_dtype model, fa_dtype sum)
{
    fa_step_from(launch->step, 0, 0, model, sum);
}

FA_REGISTER_2(fa_step_reference, FA_OP_STEP, FA_STEP_PARAMS, FA_FLOATS_AND_SUMS, REFERENCE, ANY,
              fa_create_plain, step);
