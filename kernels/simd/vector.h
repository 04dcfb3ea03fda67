/* The SIMD kernels are written once, over the few operations below. Each instruction set's header defines
 * them, and its C file then includes the kernels, which register themselves for that instruction set.
 *
 * Arithmetic is in f64 whatever the types in memory, so every instruction set gives the same bits.
 * Addresses may have any alignment, except for streaming.
 *
 *   FA_SIMD                               goes before each function that uses these
 *   fa_vector                             FA_LANES doubles
 *   fa_vector_splat(x)
 *   fa_vector_load(dtype, address)        from any float type, i32, i8 or i4
 *   fa_vector_store(dtype, address, v)    to any float type, rounded once; v is finite in that type.
 *                                         Or to i8, if v is whole and in range
 *   fa_vector_stream(address, v)          to aligned f64, past the cache where the CPU can
 *   fa_vector_end_stream()                before another thread may read what was streamed
 *   fa_vector_add, _multiply, _divide(a, b), _multiply_add(a, b, c), _clamp(v, limit)
 *   fa_vector_root(v)                     the square root
 *   fa_vector_compare(a, b)               1, 0 or -1, as a is above, at or below b
 *   fa_vector_peak(peak, v)               the larger of `peak` and the magnitude of v
 *   fa_bits                               a register of unsigned integers, of any one size
 *   fa_bits_max(dtype, peak, address)     the larger of `peak` and the magnitude bits found there, by lane */
#pragma once

#include "kernels/element.h"

/* As FA_REGISTER_1 and FA_REGISTER_2, for the instruction set being compiled, whose name ends the family's.
 */
#define FA_REGISTER_SIMD_1(...) FA_REGISTER_SIMD(FA_REGISTER_1, __VA_ARGS__)
#define FA_REGISTER_SIMD_2(...) FA_REGISTER_SIMD(FA_REGISTER_2, __VA_ARGS__)
#define FA_REGISTER_SIMD(REGISTER, family, op, PARAMS, TYPES, body)                                          \
    FA_EXPAND(REGISTER, FA_SIMD_FAMILY(family), op, PARAMS, TYPES, SIMD, FA_SIMD_ISA, fa_create_plain, body)
#define FA_EXPAND(MACRO, ...) MACRO(__VA_ARGS__)

enum {
    FA_CACHE_LINE = 64
};

/* No instruction set here rounds f64 to 16 bits in one step. So these low bits are dropped first, and the
 * lowest bit that stays is set if any of them was. That leaves 13 bits of fraction, which pass through f32
 * unchanged (even as a subnormal, down to well below bf16's range), and which round to 16 bits as the whole
 * would have. */
#define FA_DROPPED_BITS ((INT64_C(1) << 39) - 1)

/* Four i4 become f64 with no shift or conversion. Lane n keeps only bits 4n to 4n + 3 of a word, and XORs
 * them with the bits of its own bias. That makes a double in which bit 4n is worth 1, and which is the bias
 * plus the value. */
#define FA_I4_MASK(lane) (INT64_C(0xf) << 4 * (lane))
#define FA_I4_BIAS(lane) (0x1p52 / (1 << 4 * (lane)) + 8)

/* A hint, which cannot fault: it may reach past a piece's end, where the next piece usually is. */
FA_INLINE void fa_prefetch(const void *address, size_t ahead, size_t bytes)
{
#pragma GCC unroll 8
    for (size_t line = 0; line < bytes; line += FA_CACHE_LINE) {
        /* To the second level, which can have more misses in flight than the first. */
        __builtin_prefetch((const char *)address + ahead + line, 0, 2);
    }
}
