/* Times BLAS against SIMD wherever both have a kernel. It uses the calling thread for a few seconds, and
 * about 520 MiB that it frees again, so it is for `fedagg kernels --calibrate` and never for a start. */
#pragma once

#include "kernels/calibration.h"

bool fa_trial_run(fa_calibration *measured, fa_error *err);
