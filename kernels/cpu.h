/* What the kernels need to know of the CPU besides its instruction sets. It affects only their speed. Any
 * thread may ask, and the answer is cheap enough for each launch. */
#pragma once

#include <stdbool.h>

/* Whether several long streams are read fastest when prefetched to the first-level cache, as on AMD's Zen 5.
 * Earlier AMD CPUs lack the feature that is tested here. */
static inline bool fa_cpu_prefers_first_level(void)
{
#if defined(__x86_64__)
    return __builtin_cpu_is("amd") && __builtin_cpu_supports("avx512vp2intersect");
#else
    return false;
#endif
}
