#include "kernels/noise/scalar.h"

FA_INLINE void add_noise(const fa_launch *launch, fa_dtype sum)
{
    (void)sum;
    fa_noise_from(launch->noise, 0);
}

FA_REGISTER_1(fa_noise_reference, FA_OP_NOISE, FA_NOISE_PARAMS, FA_NOISE_SUMS, REFERENCE, ANY,
              fa_create_plain, add_noise);
