/* Decides which of several kernels for one params-info should run, and says why. Any thread may call it. */
#pragma once

#include "fedagg/kernel.h"
#include "kernels/calibration.h"

typedef struct {
    fa_backend preferred;
    fa_calibration calibration;
} fa_choice;

/* The higher wins. No two kernels that may be registered together for one params-info score the same. */
unsigned fa_choice_score(const fa_choice *choice, const fa_kernel *kernel);

/* Says why `selected` won, where both BLAS and SIMD could have run. */
fa_name fa_choice_explain(const fa_choice *choice, const fa_kernel *selected);
