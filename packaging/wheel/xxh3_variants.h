/* XXH3-128 for AVX2 and AVX-512, compiled from xxHash's own header. conda-forge's library has only SSE2,
 * which is several times as slow. Include <xxhash.h> first: its settings decide the names of these types. */
#pragma once

XXH128_hash_t fa_xxh3_hash_avx2(const void *data, size_t size);
XXH128_hash_t fa_xxh3_hash_avx512(const void *data, size_t size);
XXH_errorcode fa_xxh3_update_avx2(XXH3_state_t *state, const void *data, size_t size);
XXH_errorcode fa_xxh3_update_avx512(XXH3_state_t *state, const void *data, size_t size);
