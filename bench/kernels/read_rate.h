#pragma once

#include "tries.h"

/* Times one core reading a buffer of about this size, and doing nothing else. Each try is the best of several
 * ways. */
bool measure_reading(uint64_t bytes, uint64_t repeats, tries *reading, fa_error *err);
