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

FA_REGISTER_NORMS(reference, REFERENCE, ANY);
