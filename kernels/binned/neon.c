/* The kernels for binned sums, and Merge, on NEON. */
#if defined(__aarch64__)

#include "kernels/simd/neon.h"

#include "kernels/binned/simd.h"
#include "kernels/collapse/simd.h"
#include "kernels/merge/simd.h"

typedef union {
    fa_words words;
    uint64x2_t halves[2];
    fa_reals reals;
    float64x2_t pairs[2];
    fa_half_words half_words;
    uint32x4_t quads[2];
} registers;

FA_SIMD fa_reals fa_reals_max(fa_reals a, fa_reals b)
{
    registers left = {.reals = a};
    registers right = {.reals = b};
    return (registers){
        .pairs = {vmaxq_f64(left.pairs[0], right.pairs[0]), vmaxq_f64(left.pairs[1], right.pairs[1])}}
        .reals;
}

FA_SIMD fa_half_words fa_half_words_max(fa_half_words a, fa_half_words b)
{
    registers left = {.half_words = a};
    registers right = {.half_words = b};
    return (registers){
        .quads = {vmaxq_u32(left.quads[0], right.quads[0]), vmaxq_u32(left.quads[1], right.quads[1])}}
        .half_words;
}

FA_SIMD fa_words fa_words_if_equal(fa_words a, uint64_t b, fa_words then, fa_words otherwise)
{
    registers left = {a};
    registers equal = {
        .halves = {vceqq_u64(left.halves[0], vdupq_n_u64(b)), vceqq_u64(left.halves[1], vdupq_n_u64(b))}};
    return (then & equal.words) | (otherwise & ~equal.words);
}

FA_SIMD bool fa_words_any(fa_words a)
{
    registers all = {a};
    return vmaxvq_u32(vreinterpretq_u32_u64(vorrq_u64(all.halves[0], all.halves[1]))) != 0;
}

FA_SIMD fa_bins fa_bins_load(const fa_binned *sums)
{
    uint64x2x3_t first = vld3q_u64((const void *)sums);
    uint64x2x3_t second = vld3q_u64((const void *)(sums + 2));
    return (fa_bins){(registers){.halves = {first.val[0], second.val[0]}}.words,
                     (registers){.halves = {first.val[1], second.val[1]}}.words,
                     (registers){.halves = {first.val[2], second.val[2]}}.words};
}

FA_SIMD void fa_bins_store(fa_binned *sums, fa_bins bins, bool stream)
{
    (void)stream; /* Arm cores notice a stream by themselves */
    registers high = {bins.high};
    registers middle = {bins.middle};
    registers low = {bins.low};
    for (size_t half = 0; half < 2; half++) {
        uint64x2x3_t pair = {{high.halves[half], middle.halves[half], low.halves[half]}};
        vst3q_u64((void *)(sums + 2 * half), pair);
    }
}

#endif
