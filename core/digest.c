#include "core/digest.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>
#include <xxhash.h>

#include "core/clock.h"
#include "core/pager.h"

/* Some builds of xxHash, such as Debian's for x86-64, have second entry points that pick AVX2 or AVX-512 at
 * run time and are several times as fast. Being weak, they are null where the library lacks them. */
XXH128_hash_t XXH3_128bits_dispatch(const void *data, size_t size) __attribute__((weak));
XXH_errorcode XXH3_128bits_update_dispatch(XXH3_state_t *state, const void *data, size_t size)
    __attribute__((weak));

static fa_digest canonical(XXH128_hash_t hash)
{
    XXH128_canonical_t bytes;
    XXH128_canonicalFromHash(&bytes, hash);
    fa_digest digest;
    memcpy(digest.bytes, bytes.digest, sizeof digest.bytes);
    return digest;
}

fa_digest fa_digest_of(const void *data, size_t size)
{
    fa_error ignored;
    fa_hasher *hasher = fa_pager_slice(data, size) < size ? fa_hasher_create(&ignored) : NULL;
    if (hasher) {
        fa_hasher_add(hasher, data, size);
        fa_digest digest = fa_hasher_digest(hasher);
        fa_hasher_free(hasher);
        return digest;
    }
    return canonical(XXH3_128bits_dispatch ? XXH3_128bits_dispatch(data, size) : XXH3_128bits(data, size));
}

bool fa_digest_equal(fa_digest a, fa_digest b)
{
    return memcmp(a.bytes, b.bytes, sizeof a.bytes) == 0;
}

fa_digest_text fa_digest_hex(fa_digest digest)
{
    fa_digest_text hex;
    for (size_t i = 0; i < sizeof digest.bytes; i++) {
        snprintf(hex.text + 2 * i, 3, "%02x", digest.bytes[i]);
    }
    return hex;
}

bool fa_digest_parse(const char *hex, fa_digest *digest)
{
    size_t length = 2 * sizeof digest->bytes;
    if (!hex || strspn(hex, "0123456789abcdef") != length || hex[length]) {
        return false;
    }
    for (size_t i = 0; i < sizeof digest->bytes; i++) {
        digest->bytes[i] = (uint8_t)strtoul((char[]){hex[2 * i], hex[2 * i + 1], '\0'}, NULL, 16);
    }
    return true;
}

fa_digest fa_digest_random(void)
{
    fa_digest digest;
    if (getrandom(digest.bytes, sizeof digest.bytes, 0) == (ssize_t)sizeof digest.bytes) {
        return digest;
    }
    /* A sandbox may forbid the call. An id need only be unique. */
    uint64_t unique[] = {fa_clock_read(CLOCK_REALTIME), fa_now(), (uint64_t)gettid()};
    return fa_digest_of(unique, sizeof unique);
}

fa_hasher *fa_hasher_create(fa_error *err)
{
    fa_hasher *hasher = (fa_hasher *)XXH3_createState();
    if (!hasher) {
        fa_fail_memory(err);
        return NULL;
    }
    fa_hasher_reset(hasher);
    return hasher;
}

void fa_hasher_free(fa_hasher *hasher)
{
    XXH3_freeState((XXH3_state_t *)hasher);
}

void fa_hasher_reset(fa_hasher *hasher)
{
    XXH3_128bits_reset((XXH3_state_t *)hasher);
}

void fa_hasher_add(fa_hasher *hasher, const void *data, size_t size)
{
    for (size_t at = 0, step; at < size; at += step) {
        const char *next = (const char *)data + at;
        step = fa_pager_slice(next, size - at);
        if (XXH3_128bits_update_dispatch) {
            XXH3_128bits_update_dispatch((XXH3_state_t *)hasher, next, step);
        } else {
            XXH3_128bits_update((XXH3_state_t *)hasher, next, step);
        }
    }
}

fa_digest fa_hasher_digest(const fa_hasher *hasher)
{
    return canonical(XXH3_128bits_digest((const XXH3_state_t *)hasher));
}
