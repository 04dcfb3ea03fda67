/* What one end of TLS presents and trusts. It goes in `.tls` of fa_rpc_server_options or fa_channel_options,
 * and must outlive that server or channel. Any thread may use it.
 *
 * A server asks for a client's certificate only if it has CAs, and never insists on one. One that it cannot
 * verify does not fail the handshake either, since few clients can say why a handshake failed: the transport
 * refuses that connection's calls instead, with the reason. */
#pragma once

#include <openssl/types.h>
#include <stdint.h>

#include "fedagg/error.h"

/* The texts are PEM, and are not kept. */
typedef struct {
    const char *certificate; /* followed by its chain; a client needs none */
    const char *key;         /* the certificate's, with no passphrase */
    const char *ca;          /* one or more that may vouch for the peer; or NULL */
    bool system_cas;         /* a client trusts the system's CAs if this is set, or if `ca` is NULL */
} fa_tls_options;

typedef struct {
    char name[257];     /* the subject's common name; empty unless it has exactly one, in plain text */
    uint8_t sha256[32]; /* of the whole certificate, as DER */
    int64_t expires;    /* seconds since 1970 */
    bool has_p256_key;
    uint8_t p256_key[65]; /* its public key, as an uncompressed point */
} fa_certificate;

typedef struct fa_tls fa_tls;

/* These fail with FA_INVALID, and say which of the texts is at fault. */
fa_tls *fa_tls_create_server(const fa_tls_options *options, fa_error *err);
fa_tls *fa_tls_create_client(const fa_tls_options *options, fa_error *err);
/* A client that trusts the one certificate with that SHA-256, whatever its issuer, names and dates. */
fa_tls *fa_tls_create_pinned(const uint8_t sha256[32], fa_error *err);
/* For connections from now on; open ones go on as they are. After a failure nothing has changed. */
bool fa_tls_replace(fa_tls *tls, const fa_tls_options *options, fa_error *err);
void fa_tls_free(fa_tls *tls); /* accepts NULL */

/* Describes the certificate that this end now presents. False if there is none. */
bool fa_tls_own_certificate(fa_tls *tls, fa_certificate *certificate);

typedef enum {
    FA_TLS_HTTP2,
    FA_TLS_HTTP1
} fa_tls_protocol;

/* The state for one new connection, with no BIO yet, for SSL_free. NULL if memory has run out. */
SSL *fa_tls_open(fa_tls *tls, fa_tls_protocol protocol);
/* After a handshake: describes the peer's certificate. Fails with FA_NOT_FOUND if it presented none, and with
 * FA_UNAUTHENTICATED if it cannot be verified. */
bool fa_tls_peer_certificate(const SSL *ssl, fa_certificate *certificate, fa_error *err);

struct fa_call;
/* The verified certificate of the call's peer, or NULL. It lasts as long as the call. */
const fa_certificate *fa_call_certificate(const struct fa_call *call);
