#include "kernels/rescale/scalar.h"

FA_INLINE void rescale(const fa_launch *launch, fa_dtype word, fa_dtype sum)
{
    const fa_rescale_args args = *launch->rescale; /* a copy, which no store can alias */
    fa_rescale_from(&args, 0, word, sum);
}

FA_REGISTER_2(fa_rescale_reference, FA_OP_RESCALE, FA_RESCALE_PARAMS, FA_WORDS_AND_SUMS, REFERENCE, ANY,
              fa_create_plain, rescale);
