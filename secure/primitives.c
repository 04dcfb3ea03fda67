#include "secure/primitives.h"

#include <openssl/core_names.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/kdf.h>
#include <openssl/rand.h>

bool fa_fail_openssl(fa_error *err, const char *what)
{
    const char *reason = ERR_reason_error_string(ERR_peek_last_error());
    fa_error_set(err, FA_NO_MEMORY, "OpenSSL could not %s: %s", what, reason ? reason : "out of memory");
    ERR_clear_error();
    return false;
}

bool fa_secure_random(void *bytes, size_t size, fa_error *err)
{
    return RAND_priv_bytes_ex(NULL, bytes, size, 0) == 1 || fa_fail_openssl(err, "make random bytes");
}

void fa_secure_erase(void *bytes, size_t size)
{
    OPENSSL_cleanse(bytes, size);
}

bool fa_sha256_of(const void *data, size_t size, fa_sha256 *hash, fa_error *err)
{
    return EVP_Digest(data, size, hash->bytes, NULL, EVP_sha256(), NULL) == 1 || fa_fail_openssl(err, "hash");
}

bool fa_sha256_equal(const fa_sha256 *a, const fa_sha256 *b)
{
    return CRYPTO_memcmp(a->bytes, b->bytes, sizeof a->bytes) == 0;
}

bool fa_derive_key(const fa_secret *secret, const fa_sha256 *info, fa_secret *key, fa_error *err)
{
    const OSSL_PARAM parameters[] = {
        OSSL_PARAM_construct_utf8_string(OSSL_KDF_PARAM_DIGEST, (char *)"SHA256", 0),
        OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_KEY, (void *)secret->bytes, sizeof secret->bytes),
        OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_INFO, (void *)info->bytes, sizeof info->bytes),
        OSSL_PARAM_construct_end(),
    };
    EVP_KDF *hkdf = EVP_KDF_fetch(NULL, "HKDF", NULL);
    EVP_KDF_CTX *context = hkdf ? EVP_KDF_CTX_new(hkdf) : NULL;
    bool ok = context && EVP_KDF_derive(context, key->bytes, sizeof key->bytes, parameters) == 1;
    EVP_KDF_CTX_free(context);
    EVP_KDF_free(hkdf);
    return ok || fa_fail_openssl(err, "derive a key");
}

static EVP_PKEY *load_private(const fa_secret *key)
{
    return EVP_PKEY_new_raw_private_key(EVP_PKEY_X25519, NULL, key->bytes, sizeof key->bytes);
}

bool fa_x25519_public_of(const fa_secret *private_key, fa_x25519_public *public_key, fa_error *err)
{
    EVP_PKEY *key = load_private(private_key);
    size_t size = sizeof public_key->bytes;
    bool ok = key && EVP_PKEY_get_raw_public_key(key, public_key->bytes, &size) == 1;
    EVP_PKEY_free(key);
    return ok || fa_fail_openssl(err, "make an X25519 key");
}

bool fa_x25519_agree(const fa_secret *private_key, const fa_x25519_public *peer, fa_secret *shared,
                     fa_error *err)
{
    EVP_PKEY *own = load_private(private_key);
    EVP_PKEY *other = EVP_PKEY_new_raw_public_key(EVP_PKEY_X25519, NULL, peer->bytes, sizeof peer->bytes);
    EVP_PKEY_CTX *context = own && other ? EVP_PKEY_CTX_new(own, NULL) : NULL;
    bool ok =
        (context && EVP_PKEY_derive_init(context) == 1 && EVP_PKEY_derive_set_peer(context, other) == 1) ||
        fa_fail_openssl(err, "load an X25519 key");
    size_t size = sizeof shared->bytes;
    /* OpenSSL refuses a result of zeros, and has no other reason to fail here. */
    if (ok && EVP_PKEY_derive(context, shared->bytes, &size) != 1) {
        ERR_clear_error();
        ok = fa_fail(err, FA_MALFORMED, "an X25519 key gives a shared secret of zeros");
    }
    EVP_PKEY_CTX_free(context);
    EVP_PKEY_free(other);
    EVP_PKEY_free(own);
    return ok;
}

bool fa_x25519_check(const fa_x25519_public *public_key, fa_error *err)
{
    static const fa_secret any_key = {{1}};
    fa_secret shared;
    return fa_x25519_agree(&any_key, public_key, &shared, err);
}
