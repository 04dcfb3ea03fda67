/* Encrypts the two shares that one site sends to another through the daemon, with AES-256-GCM. Any thread may
 * call these functions. */
#pragma once

#include "secure/primitives.h"

typedef struct {
    fa_secret mask_key, seed;
} fa_share_pair;

typedef struct {
    uint8_t bytes[FA_SEALED_BYTES];
} fa_sealed;

/* The key for one direction. `agreed` is the X25519 secret of the two sites' share keys. */
bool fa_share_key(const fa_secret *agreed, const fa_sha256 *adverts_hash, size_t sender, size_t recipient,
                  fa_secret *key, fa_error *err);

/* The nonce is fixed, so a key must seal only one pair. */
bool fa_seal(const fa_secret *key, const fa_share_pair *shares, fa_sealed *sealed, fa_error *err);
/* Fails with FA_CORRUPT if it does not decrypt. */
bool fa_unseal(const fa_secret *key, const fa_sealed *sealed, fa_share_pair *shares, fa_error *err);
