#include "kernels/norm/scalar.h"

FA_INLINE void norm_of_weights(const fa_launch *launch, fa_dtype wire, fa_dtype base)
{
    double lanes[FA_NORM_LANES] = {0};
    fa_norm_finish(launch->norm, 0, lanes, wire, base);
}

FA_INLINE void norm_of_delta(const fa_launch *launch, fa_dtype wire)
{
    norm_of_weights(launch, wire, FA_NO_BASE);
}

FA_REGISTER_1(fa_delta_norm_reference, FA_OP_NORM, FA_DELTA_NORM, FA_FLOATS, REFERENCE, ANY, fa_create_plain,
              norm_of_delta);
FA_REGISTER_2(fa_weights_norm_reference, FA_OP_NORM, FA_WEIGHTS_NORM, FA_NORM_PAIRS, REFERENCE, ANY,
              fa_create_plain, norm_of_weights);
FA_REGISTER_1(fa_blocks_norm_reference, FA_OP_NORM, FA_BLOCKS_NORM, FA_STEPS, REFERENCE, ANY, fa_create_plain,
              norm_of_delta);
