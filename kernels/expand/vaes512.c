/* Compiles the kernel of vaes.h for registers of 512 bits. */
#if defined(__x86_64__)

#include <immintrin.h>

#include "kernels/register.h"

#define FA_VAES FA_TARGET_VAES512 FA_INLINE

typedef uint64_t blocks __attribute__((vector_size(64)));

FA_VAES blocks repeat(__m128i block)
{
    return (blocks)_mm512_broadcast_i32x4(block);
}

FA_VAES blocks shuffle(blocks value, blocks order)
{
    return (blocks)_mm512_shuffle_epi8((__m512i)value, (__m512i)order);
}

FA_VAES blocks encrypt_round(blocks state, blocks key)
{
    return (blocks)_mm512_aesenc_epi128((__m512i)state, (__m512i)key);
}

FA_VAES blocks encrypt_last(blocks state, blocks key)
{
    return (blocks)_mm512_aesenclast_epi128((__m512i)state, (__m512i)key);
}

#include "kernels/expand/vaes.h"

FA_REGISTER_1(fa_expand_vaes512, FA_OP_EXPAND, FA_EXPAND_PARAMS, FA_BYTES, SIMD, VAES512, fa_create_plain,
              expand);

#endif
