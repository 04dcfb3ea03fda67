/* Digests of data with XXH3-128, in its canonical big-endian form. They are fast, but are no defence against
 * forgery. Any thread may call these functions, and one thread at a time may use a hasher. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "fedagg/error.h"

typedef struct {
    uint8_t bytes[16];
} fa_digest;

typedef struct {
    char text[33];
} fa_digest_text;

fa_digest fa_digest_of(const void *data, size_t size);
bool fa_digest_equal(fa_digest a, fa_digest b);
fa_digest_text fa_digest_hex(fa_digest digest);
bool fa_digest_parse(const char *hex, fa_digest *digest); /* false for anything else, or NULL */
/* Sixteen bytes from the system's random source, for ids. */
fa_digest fa_digest_random(void);

/* The same digest, of bytes that come in pieces. */
typedef struct fa_hasher fa_hasher;

fa_hasher *fa_hasher_create(fa_error *err);
void fa_hasher_free(fa_hasher *hasher); /* accepts NULL */
void fa_hasher_reset(fa_hasher *hasher);
void fa_hasher_add(fa_hasher *hasher, const void *data, size_t size);
fa_digest fa_hasher_digest(const fa_hasher *hasher);
