/* The peak, an element at a time: the reference, and the end of the SIMD kernels. */
#pragma once

#include "kernels/element.h"

FA_INLINE double fa_peak_of(fa_dtype wire, const void *values, size_t count)
{
    double peak = 0;
    for (size_t i = 0; i < count; i++) {
        double size = fabs(fa_element_load(wire, values, i));
        if (isnan(size)) {
            return INFINITY;
        }
        peak = size > peak ? size : peak;
    }
    return peak;
}
