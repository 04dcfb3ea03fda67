/* The norm, an element at a time: the reference, and the end of the SIMD kernels. */
#pragma once

#include "kernels/element.h"
#include "kernels/norm/norm.h"

/* In place of the base's type, for values that are a delta already. */
#define FA_NO_BASE FA_BOOL

/* Adds the elements from `start` on to their lanes, and the lanes to each other. */
FA_INLINE void fa_norm_finish(const fa_norm_args *args, size_t start, double *lanes, fa_dtype wire,
                              fa_dtype base)
{
    for (size_t i = start; i < args->count; i++) {
        double delta = fa_element_load(wire, args->values, i);
        if (fa_is_step(wire)) {
            delta *= args->scales[i / args->block];
        } else if (base != FA_NO_BASE) {
            delta -= fa_element_load(base, args->base, i);
        }
        delta *= args->unit;
        lanes[i % FA_NORM_LANES] += delta * delta;
    }
    double squares = 0;
    for (size_t lane = 0; lane < FA_NORM_LANES; lane++) {
        squares += lanes[lane];
    }
    *args->squares = squares;
}
