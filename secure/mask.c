#include "secure/mask.h"

#include <assert.h>
#include <endian.h>
#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>

#include "core/checked.h"
#include "secure/transcript.h"

enum {
    AES_BLOCK = 16,
    TILE_BYTES = 8192, /* the words, the key stream and the zeros all fit in the first-level cache */
};

typedef uint32_t narrow_vector __attribute__((vector_size(16), aligned(4), may_alias));
typedef uint64_t wide_vector __attribute__((vector_size(16), aligned(8), may_alias));

typedef struct {
    EVP_CIPHER_CTX *aes;
    bool subtract;
} keyed_stream;

struct fa_mask_cipher {
    uint64_t key_stream[TILE_BYTES / sizeof(uint64_t)];
    size_t count;
    keyed_stream streams[];
};

static const uint8_t ZEROS[TILE_BYTES] = {0};

bool fa_self_mask(const fa_secret *seed, const fa_sha256 *context, fa_mask *mask, fa_error *err)
{
    fa_sha256 info;
    mask->subtract = false;
    return FA_HASH(&info, err, "self mask", fa_field_hash(context)) &&
           fa_derive_key(seed, &info, &mask->key, err);
}

bool fa_pair_mask(const fa_secret *private_key, size_t own, const fa_x25519_public *peer_key, size_t peer,
                  const fa_sha256 *sharers_hash, fa_mask *mask, fa_error *err)
{
    assert(own != peer);
    fa_sha256 info;
    fa_secret agreed;
    mask->subtract = own > peer;
    bool ok = FA_HASH(&info, err, "pair mask", fa_field_hash(sharers_hash), fa_field_u64(fa_min(own, peer)),
                      fa_field_u64(fa_max(own, peer))) &&
              fa_x25519_agree(private_key, peer_key, &agreed, err) &&
              fa_derive_key(&agreed, &info, &mask->key, err);
    fa_secure_erase(&agreed, sizeof agreed);
    return ok;
}

fa_mask_cipher *fa_mask_cipher_create(const fa_mask *masks, size_t count, fa_error *err)
{
    fa_mask_cipher *cipher = calloc(1, sizeof *cipher + count * sizeof *cipher->streams);
    if (!cipher) {
        fa_fail_memory(err);
        return NULL;
    }
    cipher->count = count;
    for (size_t k = 0; k < count; k++) {
        EVP_CIPHER_CTX *aes = EVP_CIPHER_CTX_new();
        cipher->streams[k] = (keyed_stream){aes, masks[k].subtract};
        if (!aes || EVP_EncryptInit_ex(aes, EVP_aes_256_ctr(), NULL, masks[k].key.bytes, NULL) != 1) {
            fa_fail_openssl(err, "load a mask's key");
            fa_mask_cipher_free(cipher);
            return NULL;
        }
    }
    return cipher;
}

void fa_mask_cipher_free(fa_mask_cipher *cipher)
{
    if (!cipher) {
        return;
    }
    for (size_t k = 0; k < cipher->count; k++) {
        EVP_CIPHER_CTX_free(cipher->streams[k].aes);
    }
    fa_secure_erase(cipher->key_stream, sizeof cipher->key_stream);
    free(cipher);
}

static bool generate(fa_mask_cipher *cipher, const keyed_stream *keyed, size_t size)
{
    int written;
    return EVP_EncryptUpdate(keyed->aes, (uint8_t *)cipher->key_stream, &written, ZEROS, (int)size) == 1;
}

static bool seek(fa_mask_cipher *cipher, const keyed_stream *keyed, uint64_t stream, uint64_t offset)
{
    const uint64_t counter[] = {htobe64(stream), htobe64(offset / AES_BLOCK)};
    return EVP_EncryptInit_ex(keyed->aes, NULL, NULL, NULL, (const uint8_t *)counter) == 1 &&
           generate(cipher, keyed, offset % AES_BLOCK);
}

/* With `sign` all ones, (mask ^ sign) - sign is -mask. With `sign` zero, it is the mask. */
static void combine_narrow(uint32_t *words, const void *key_stream, size_t count, uint32_t sign)
{
    const narrow_vector *masks = key_stream;
    size_t whole = count / 4;
    for (size_t i = 0; i < whole; i++) {
        ((narrow_vector *)words)[i] += (masks[i] ^ sign) - sign;
    }
    for (size_t lane = 0; lane < count % 4; lane++) {
        words[4 * whole + lane] += (masks[whole][lane] ^ sign) - sign;
    }
}

static void combine_wide(uint64_t *words, const void *key_stream, size_t count, uint64_t sign)
{
    const wide_vector *masks = key_stream;
    size_t whole = count / 2;
    for (size_t i = 0; i < whole; i++) {
        ((wide_vector *)words)[i] += (masks[i] ^ sign) - sign;
    }
    if (count % 2) {
        words[count - 1] += (masks[whole][0] ^ sign) - sign;
    }
}

bool fa_mask_cipher_apply(fa_mask_cipher *cipher, uint64_t stream, uint64_t first, size_t word_size,
                          void *words, size_t count, fa_error *err)
{
    assert(word_size == sizeof(uint32_t) || word_size == sizeof(uint64_t));
    for (size_t done = 0, total = count * word_size; done < total; done += TILE_BYTES) {
        size_t size = fa_min(TILE_BYTES, total - done);
        void *tile = (char *)words + done;
        for (const keyed_stream *keyed = cipher->streams; keyed < cipher->streams + cipher->count; keyed++) {
            if ((done == 0 && !seek(cipher, keyed, stream, first * word_size)) ||
                !generate(cipher, keyed, size)) {
                return fa_fail_openssl(err, "make a mask");
            }
            if (word_size == sizeof(uint32_t)) {
                combine_narrow(tile, cipher->key_stream, size / word_size, keyed->subtract ? UINT32_MAX : 0);
            } else {
                combine_wide(tile, cipher->key_stream, size / word_size, keyed->subtract ? UINT64_MAX : 0);
            }
        }
    }
    return true;
}
