/* Decides which of several kernels for one params-info should run. Any thread may call it. */
#pragma once

#include "fedagg/kernel.h"

/* The higher wins. No two kernels that may be registered together for one params-info score the same. */
unsigned fa_kernel_score(const fa_kernel *kernel, fa_backend preferred);
