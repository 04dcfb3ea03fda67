/* The protocol's primitives, from OpenSSL: random bytes, SHA-256, HKDF and X25519. Any thread may call these
 * functions. The caller owns every buffer. */
#pragma once

#include "fedagg/error.h"
#include "secure/protocol.h"

typedef struct {
    uint8_t bytes[32];
} fa_x25519_public;

bool fa_secure_random(void *bytes, size_t size, fa_error *err);
/* Overwrites with zeros, in a way that the compiler cannot remove. */
void fa_secure_erase(void *bytes, size_t size);

bool fa_sha256_of(const void *data, size_t size, fa_sha256 *hash, fa_error *err);
bool fa_sha256_equal(const fa_sha256 *a, const fa_sha256 *b);

/* HKDF-SHA256 with no salt. */
bool fa_derive_key(const fa_secret *secret, const fa_sha256 *info, fa_secret *key, fa_error *err);

/* Any 32 bytes are a private key. */
bool fa_x25519_public_of(const fa_secret *private_key, fa_x25519_public *public_key, fa_error *err);
/* Fails with FA_MALFORMED if the peer's key gives a shared secret of zeros. */
bool fa_x25519_agree(const fa_secret *private_key, const fa_x25519_public *peer, fa_secret *shared,
                     fa_error *err);
/* Fails with FA_MALFORMED for a key that gives a shared secret of zeros, which it does with every peer. */
bool fa_x25519_check(const fa_x25519_public *public_key, fa_error *err);

/* Reports that OpenSSL could not do `what`, and clears this thread's OpenSSL errors. Returns false. */
bool fa_fail_openssl(fa_error *err, const char *what);
