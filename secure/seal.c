#include "secure/seal.h"

#include <openssl/err.h>
#include <openssl/evp.h>

#include "secure/transcript.h"

enum {
    TEXT_BYTES = sizeof(fa_share_pair),
    TAG_BYTES = FA_SEALED_BYTES - TEXT_BYTES
};
_Static_assert(TAG_BYTES == 16, "a pair of shares has no padding");

static const uint8_t NONCE[12] = {0};

bool fa_share_key(const fa_secret *agreed, const fa_sha256 *adverts_hash, size_t sender, size_t recipient,
                  fa_secret *key, fa_error *err)
{
    fa_sha256 info;
    return FA_HASH(&info, err, "share", fa_field_hash(adverts_hash), fa_field_u64(sender),
                   fa_field_u64(recipient)) &&
           fa_derive_key(agreed, &info, key, err);
}

bool fa_seal(const fa_secret *key, const fa_share_pair *shares, fa_sealed *sealed, fa_error *err)
{
    EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
    uint8_t *tag = sealed->bytes + TEXT_BYTES;
    int size;
    bool ok = cipher && EVP_EncryptInit_ex(cipher, EVP_aes_256_gcm(), NULL, key->bytes, NONCE) == 1 &&
              EVP_EncryptUpdate(cipher, sealed->bytes, &size, (const uint8_t *)shares, TEXT_BYTES) == 1 &&
              EVP_EncryptFinal_ex(cipher, tag, &size) == 1 &&
              EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_GET_TAG, TAG_BYTES, tag) == 1;
    EVP_CIPHER_CTX_free(cipher);
    return ok || fa_fail_openssl(err, "encrypt a share");
}

bool fa_unseal(const fa_secret *key, const fa_sealed *sealed, fa_share_pair *shares, fa_error *err)
{
    EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
    uint8_t *text = (uint8_t *)shares;
    void *tag = (void *)(sealed->bytes + TEXT_BYTES);
    int size;
    bool ok = (cipher && EVP_DecryptInit_ex(cipher, EVP_aes_256_gcm(), NULL, key->bytes, NONCE) == 1 &&
               EVP_DecryptUpdate(cipher, text, &size, sealed->bytes, TEXT_BYTES) == 1 &&
               EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_SET_TAG, TAG_BYTES, tag) == 1) ||
              fa_fail_openssl(err, "decrypt a share");
    if (ok && EVP_DecryptFinal_ex(cipher, text + TEXT_BYTES, &size) != 1) {
        ERR_clear_error();
        ok = fa_fail(err, FA_CORRUPT, "the share does not decrypt");
    }
    if (!ok) {
        fa_secure_erase(shares, sizeof *shares);
    }
    EVP_CIPHER_CTX_free(cipher);
    return ok;
}
