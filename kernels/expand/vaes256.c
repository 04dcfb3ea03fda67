/* Compiles the kernel of vaes.h for registers of 256 bits. */
#if defined(__x86_64__)

#include <immintrin.h>

#include "kernels/register.h"

#define FA_VAES FA_TARGET_VAES256 FA_INLINE

typedef uint64_t blocks __attribute__((vector_size(32)));

FA_VAES blocks repeat(__m128i block)
{
    return (blocks)_mm256_broadcastsi128_si256(block);
}

FA_VAES blocks shuffle(blocks value, blocks order)
{
    return (blocks)_mm256_shuffle_epi8((__m256i)value, (__m256i)order);
}

FA_VAES blocks encrypt_round(blocks state, blocks key)
{
    return (blocks)_mm256_aesenc_epi128((__m256i)state, (__m256i)key);
}

FA_VAES blocks encrypt_last(blocks state, blocks key)
{
    return (blocks)_mm256_aesenclast_epi128((__m256i)state, (__m256i)key);
}

#include "kernels/expand/vaes.h"

FA_REGISTER_1(fa_expand_vaes256, FA_OP_EXPAND, FA_EXPAND_PARAMS, FA_BYTES, SIMD, VAES256, fa_create_plain,
              expand);

#endif
