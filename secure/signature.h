/* ECDSA with P-256 over a hash from secure/transcript.h, which is the protocol's `sign`. The caller owns a
 * signer. Any number of threads may sign with one. */
#pragma once

#include "fedagg/error.h"
#include "secure/protocol.h"

struct evp_pkey_st; /* OpenSSL's EVP_PKEY */

typedef struct {
    uint8_t bytes[FA_SIGNING_KEY_BYTES];
} fa_signing_key;

typedef struct {
    uint8_t bytes[FA_MAX_SIGNATURE];
    size_t size;
} fa_signature;

/* A private key. */
typedef struct fa_signer fa_signer;

fa_signer *fa_signer_generate(fa_error *err);
/* From the first private key in that PEM text. Fails with FA_INVALID if there is none, or it is not P-256. */
fa_signer *fa_signer_from_pem(const char *pem, fa_error *err);
void fa_signer_free(fa_signer *signer); /* accepts NULL */
const fa_signing_key *fa_signer_public(const fa_signer *signer);

/* The public half of an OpenSSL key, such as a certificate's. Fails with FA_INVALID if it is not P-256. */
bool fa_signing_key_of(const struct evp_pkey_st *key, fa_signing_key *public_key, fa_error *err);

/* Copies a signature from a message. Fails with FA_MALFORMED if it is empty or too long. */
bool fa_signature_set(fa_signature *signature, const void *bytes, size_t size, fa_error *err);

bool fa_sign(const fa_signer *signer, const fa_sha256 *hash, fa_signature *signature, fa_error *err);
/* Fails with FA_MALFORMED if the key is no point of the curve, or the signature is not valid. */
bool fa_signature_check(const fa_signing_key *key, const fa_sha256 *hash, const fa_signature *signature,
                        fa_error *err);
