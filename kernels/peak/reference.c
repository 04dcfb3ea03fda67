#include "kernels/peak/peak.h"
#include "kernels/peak/scalar.h"

FA_INLINE void find_peak(const fa_launch *launch, fa_dtype wire)
{
    *launch->peak.peak = fa_peak_of(wire, launch->peak.values, launch->peak.count);
}

FA_REGISTER_1(fa_peak_reference, FA_OP_PEAK, FA_PEAK_PARAMS, FA_FLOATS_AND_BOOL, REFERENCE, ANY,
              fa_create_plain, find_peak);
