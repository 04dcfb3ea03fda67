#include "secure/signature.h"

#include <openssl/core_names.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <stdlib.h>
#include <string.h>

#include "secure/primitives.h"

enum {
    UNCOMPRESSED = 4,
    COORDINATE_BYTES = 32
};

struct fa_signer {
    EVP_PKEY *key;
    fa_signing_key public_key;
};

static bool get_coordinate(const EVP_PKEY *key, const char *name, uint8_t *bytes)
{
    BIGNUM *number = NULL;
    bool ok = EVP_PKEY_get_bn_param(key, name, &number) == 1 &&
              BN_bn2binpad(number, bytes, COORDINATE_BYTES) == COORDINATE_BYTES;
    BN_free(number);
    return ok;
}

bool fa_signing_key_of(const EVP_PKEY *key, fa_signing_key *public_key, fa_error *err)
{
    char curve[64];
    public_key->bytes[0] = UNCOMPRESSED;
    if (key && EVP_PKEY_is_a(key, "EC") && EVP_PKEY_get_group_name(key, curve, sizeof curve, NULL) == 1 &&
        strcmp(curve, SN_X9_62_prime256v1) == 0 &&
        get_coordinate(key, OSSL_PKEY_PARAM_EC_PUB_X, public_key->bytes + 1) &&
        get_coordinate(key, OSSL_PKEY_PARAM_EC_PUB_Y, public_key->bytes + 1 + COORDINATE_BYTES)) {
        return true;
    }
    ERR_clear_error();
    return fa_fail(err, FA_INVALID, "secure aggregation needs a P-256 key, such as `fedagg keygen` makes");
}

/* Takes the key, even if it fails. */
static fa_signer *make_signer(EVP_PKEY *key, fa_error *err)
{
    fa_signer *signer = malloc(sizeof *signer);
    if (!(signer ? fa_signing_key_of(key, &signer->public_key, err) : fa_fail_memory(err))) {
        EVP_PKEY_free(key);
        free(signer);
        return NULL;
    }
    signer->key = key;
    return signer;
}

fa_signer *fa_signer_generate(fa_error *err)
{
    EVP_PKEY *key = EVP_EC_gen(SN_X9_62_prime256v1);
    if (!key) {
        fa_fail_openssl(err, "make a signing key");
        return NULL;
    }
    return make_signer(key, err);
}

fa_signer *fa_signer_from_pem(const char *pem, fa_error *err)
{
    BIO *text = BIO_new_mem_buf(pem, -1);
    /* The empty passphrase keeps OpenSSL from asking for one on the terminal. */
    EVP_PKEY *key = text ? PEM_read_bio_PrivateKey(text, NULL, NULL, (void *)"") : NULL;
    BIO_free(text);
    if (!key) {
        ERR_clear_error();
        fa_error_set(err, FA_INVALID, "expected a private key in PEM, with no passphrase");
        return NULL;
    }
    return make_signer(key, err);
}

void fa_signer_free(fa_signer *signer)
{
    if (signer) {
        EVP_PKEY_free(signer->key);
        free(signer);
    }
}

const fa_signing_key *fa_signer_public(const fa_signer *signer)
{
    return &signer->public_key;
}

bool fa_signature_set(fa_signature *signature, const void *bytes, size_t size, fa_error *err)
{
    if (size == 0 || size > sizeof signature->bytes) {
        return fa_fail(err, FA_MALFORMED, "a signature has %zu bytes, and should have 1 to %d", size,
                       FA_MAX_SIGNATURE);
    }
    *signature = (fa_signature){.size = size};
    memcpy(signature->bytes, bytes, size);
    return true;
}

bool fa_sign(const fa_signer *signer, const fa_sha256 *hash, fa_signature *signature, fa_error *err)
{
    EVP_PKEY_CTX *context = EVP_PKEY_CTX_new(signer->key, NULL);
    *signature = (fa_signature){.size = sizeof signature->bytes};
    bool ok =
        context && EVP_PKEY_sign_init(context) == 1 &&
        EVP_PKEY_sign(context, signature->bytes, &signature->size, hash->bytes, sizeof hash->bytes) == 1;
    EVP_PKEY_CTX_free(context);
    return ok || fa_fail_openssl(err, "sign");
}

/* Returns NULL unless it is an uncompressed point of the curve. */
static EVP_PKEY *load_public(const fa_signing_key *public_key)
{
    OSSL_PARAM parameters[] = {
        OSSL_PARAM_construct_utf8_string(OSSL_PKEY_PARAM_GROUP_NAME, (char *)SN_X9_62_prime256v1, 0),
        OSSL_PARAM_construct_octet_string(OSSL_PKEY_PARAM_PUB_KEY, (void *)public_key->bytes,
                                          sizeof public_key->bytes),
        OSSL_PARAM_construct_end(),
    };
    EVP_PKEY *key = NULL;
    EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_from_name(NULL, "EC", NULL);
    if (context && public_key->bytes[0] == UNCOMPRESSED && EVP_PKEY_fromdata_init(context) == 1) {
        EVP_PKEY_fromdata(context, &key, EVP_PKEY_PUBLIC_KEY, parameters);
    }
    EVP_PKEY_CTX_free(context);
    return key;
}

bool fa_signature_check(const fa_signing_key *key, const fa_sha256 *hash, const fa_signature *signature,
                        fa_error *err)
{
    EVP_PKEY *loaded = load_public(key);
    if (!loaded) {
        ERR_clear_error();
        return fa_fail(err, FA_MALFORMED, "the signing key is not an uncompressed point of P-256");
    }
    EVP_PKEY_CTX *context = EVP_PKEY_CTX_new(loaded, NULL);
    bool ok = (context && EVP_PKEY_verify_init(context) == 1) || fa_fail_openssl(err, "check a signature");
    if (ok &&
        EVP_PKEY_verify(context, signature->bytes, signature->size, hash->bytes, sizeof hash->bytes) != 1) {
        ERR_clear_error();
        ok = fa_fail(err, FA_MALFORMED, "the signature is not valid");
    }
    EVP_PKEY_CTX_free(context);
    EVP_PKEY_free(loaded);
    return ok;
}
