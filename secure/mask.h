/* Mask keys, and their streams of AES-256-CTR. One thread at a time uses a cipher, and its creator frees it.
 * Any thread may call the other functions. */
#pragma once

#include "secure/primitives.h"

enum {
    FA_CHECK_STREAM = 0
}; /* tensors have the streams from 1 */

/* A key, and whether its streams are subtracted from the words or added to them. */
typedef struct {
    fa_secret key;
    bool subtract;
} fa_mask;

/* These two give a mask as the site applies it. To remove it, invert `subtract`. */
bool fa_self_mask(const fa_secret *seed, const fa_sha256 *context, fa_mask *mask, fa_error *err);
/* The mask that the site `own`, whose private mask key is given, applies for the site `peer`. The peer
 * applies the same key with the other sign. Fails as fa_x25519_agree does. */
bool fa_pair_mask(const fa_secret *private_key, size_t own, const fa_x25519_public *peer_key, size_t peer,
                  const fa_sha256 *sharers_hash, fa_mask *mask, fa_error *err);

/* Applies a list of masks. */
typedef struct fa_mask_cipher fa_mask_cipher;

/* It keeps its own copy of the keys, and erases that when it is freed. */
fa_mask_cipher *fa_mask_cipher_create(const fa_mask *masks, size_t count, fa_error *err);
void fa_mask_cipher_free(fa_mask_cipher *cipher); /* accepts NULL */

/* Applies every mask to `count` aligned words of `word_size` bytes, which is 4 or 8. They are the words from
 * number `first` of that stream. */
bool fa_mask_cipher_apply(fa_mask_cipher *cipher, uint64_t stream, uint64_t first, size_t word_size,
                          void *words, size_t count, fa_error *err);
