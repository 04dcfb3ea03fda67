#define XXH_INLINE_ALL
#include <xxhash.h>

#include "xxh3_variants.h"

XXH128_hash_t fa_xxh3_hash_avx2(const void *data, size_t size)
{
    return XXH3_128bits(data, size);
}

XXH_errorcode fa_xxh3_update_avx2(XXH3_state_t *state, const void *data, size_t size)
{
    return XXH3_128bits_update(state, data, size);
}
