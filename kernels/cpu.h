/* What the kernels need to know of the CPU besides its instruction sets. It affects only their speed. Any
 * thread may ask, and the answer is cheap enough for each launch. */
#pragma once

#include <stdbool.h>

/* Whether prefetch instructions slow down the reading of several long streams, as they do from AMD's Zen 5
 * on. Earlier AMD CPUs lack the feature that is tested here. */
static inline bool fa_cpu_prefetches_best_alone(void)
{
#if defined(__x86_64__)
    return __builtin_cpu_is("amd") && __builtin_cpu_supports("avx512vp2intersect");
#else
    return false;
#endif
}
