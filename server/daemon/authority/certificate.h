/* Makes and reads keys and X.509 certificates, all on the curve P-256, which every gRPC library and
 * browser accepts. The caller owns whatever a function returns. Only the commands that manage
 * credentials use this module, on their one thread. */
#pragma once

#include <openssl/x509.h>

#include "server/api/access/secret.h"
#include "server/base/options/values.h"

/* Either half may be NULL. */
typedef struct {
    EVP_PKEY *key;
    X509 *certificate;
} fa_keypair;

typedef enum {
    FA_FOR_AUTHORITY,
    FA_FOR_SERVER,
    FA_FOR_CLIENT, /* and so useless for posing as the server */
} fa_certificate_purpose;

typedef struct {
    fa_certificate_purpose purpose;
    const char *name;
    uint64_t days;
    const fa_text_list *hosts; /* a server's names and addresses, besides those of loopback */
    const X509 *previous;      /* or else the certificate whose hosts it takes over */
} fa_certificate_options;

/* Adds a host name or an IP address to an fa_text_list, for an options table. */
bool fa_read_host(const char *text, void *field, fa_error *err);

/* Gives `subject` a certificate, and first a key if it has none. An authority is its own issuer. */
bool fa_keypair_certify(fa_keypair *subject, const fa_keypair *issuer, const fa_certificate_options *options,
                        fa_error *err);
/* Makes a second root certificate for the authority, which vouches only for the hosts of `server`, and only
 * for TLS servers. It has the authority's name and key, so the server needs no other certificate to be
 * trusted through it. The caller frees it. */
X509 *fa_x509_constrain(const fa_keypair *authority, const X509 *server, fa_error *err);
void fa_keypair_clear(fa_keypair *pair);

/* These read PEM files, and fail with FA_NOT_FOUND if there is none. */
EVP_PKEY *fa_key_load(const char *path, fa_error *err);
X509 *fa_x509_load(const char *path, fa_error *err);
/* These return PEM text, which the caller frees with fa_secret_free. */
char *fa_key_pem(const EVP_PKEY *key, fa_error *err);
char *fa_x509_pem(const X509 *certificate, fa_error *err);
char *fa_pem_take_text(BIO *pem, bool written, fa_error *err); /* frees that memory BIO, which may be NULL */

/* Gives an empty subject its common name, which may be longer than X.509's usual 64 characters. */
bool fa_x509_name_set(X509_NAME *subject, const char *name);

bool fa_x509_proof(const X509 *certificate, fa_proof *proof, fa_error *err);
time_t fa_x509_expiry(const X509 *certificate);
