/* Checks a kernel against the definition of its op. It keeps no state, so any thread may call it. */
#pragma once

#include "fedagg/kernel.h"

/* Compares the two evaluators of a kernel's op on seeded samples, at lengths below, at and above every tile.
 * The kernel must be one that this CPU can run. A difference is an FA_CORRUPT error that says where. */
bool fa_kernel_self_test(const fa_kernel *kernel, fa_error *err);
