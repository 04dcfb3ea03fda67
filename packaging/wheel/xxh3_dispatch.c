/* The entry points that core/digest.c prefers, and that Debian's build of xxHash has. */
#include <xxhash.h>

#include "xxh3_variants.h"

XXH128_hash_t XXH3_128bits_dispatch(const void *data, size_t size);
XXH_errorcode XXH3_128bits_update_dispatch(XXH3_state_t *state, const void *data, size_t size);

XXH128_hash_t XXH3_128bits_dispatch(const void *data, size_t size)
{
    if (__builtin_cpu_supports("avx512f")) {
        return fa_xxh3_hash_avx512(data, size);
    }
    return __builtin_cpu_supports("avx2") ? fa_xxh3_hash_avx2(data, size) : XXH3_128bits(data, size);
}

XXH_errorcode XXH3_128bits_update_dispatch(XXH3_state_t *state, const void *data, size_t size)
{
    if (__builtin_cpu_supports("avx512f")) {
        return fa_xxh3_update_avx512(state, data, size);
    }
    return __builtin_cpu_supports("avx2") ? fa_xxh3_update_avx2(state, data, size)
                                          : XXH3_128bits_update(state, data, size);
}
