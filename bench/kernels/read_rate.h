#pragma once

#include <stdint.h>

#include "fedagg/error.h"

/* The most bytes a second that one core reads from a buffer of this size, doing nothing else: the best of
 * `repeats` tries of each of several ways. */
bool measure_memory_rate(uint64_t bytes, uint64_t repeats, double *rate, fa_error *err);
