/* Quantize in plain C. */
#include "kernels/quantize/scalar.h"

FA_INLINE void quantize(const fa_launch *launch, fa_dtype model)
{
    const fa_quantize_args args = *launch->quantize; /* a copy, which no store can alias */
    double peak = 0;
    for (size_t first = 0; first < args.count; first += FA_QUANTIZE_BLOCK) {
        peak = fmax(peak, fa_quantize_block(&args, first, model));
    }
    *args.peak = peak;
}

FA_REGISTER_1(fa_quantize_reference, FA_OP_QUANTIZE, FA_QUANTIZE_PARAMS, FA_FLOATS, REFERENCE, ANY,
              fa_create_plain, quantize);
