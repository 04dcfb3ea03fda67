#include "kernels/masked_sum/scalar.h"

FA_INLINE void add_words(const fa_launch *launch, fa_dtype word)
{
    fa_masked_sum_from(launch->masked_sum, 0, word);
}

FA_REGISTER_1(fa_masked_sum_reference, FA_OP_MASKED_SUM, FA_MASKED_SUM_PARAMS, FA_WORDS, REFERENCE, ANY,
              fa_create_plain, add_words);
