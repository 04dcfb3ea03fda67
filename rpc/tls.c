/* An fa_tls is an SSL_CTX behind a lock. Each connection holds a reference to the context that it began with,
 * so replacing one disturbs nobody. Sessions are never resumed: every connection is judged by the
 * certificates and CAs of the moment, and the server remembers nothing between them. */
#include "rpc/tls.h"

#include <openssl/core_names.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "core/text.h"
#include "rpc/bounds.h"
#include "rpc/system_cas.h"

/* AES-128 is the fastest where the processor helps, and a client that has no such help can ask for ChaCha. */
static const char tls13_ciphers[] =
    "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256";
static const char tls12_ciphers[] = "ECDHE+AES128+AESGCM:ECDHE+AESGCM:ECDHE+CHACHA20";

/* As ALPN writes them: a length, and a name. */
static const char *const protocols[] = {[FA_TLS_HTTP2] = "\x02h2", [FA_TLS_HTTP1] = "\x08http/1.1"};

struct fa_tls {
    bool is_server;
    pthread_mutex_t lock;
    SSL_CTX *context;
    uint8_t pin[SHA256_DIGEST_LENGTH];
};

static bool fail_to_use(const char *what, fa_error *err)
{
    const char *reason = ERR_reason_error_string(ERR_peek_error());
    return fa_fail(err, FA_INVALID, "%s cannot be used: %s", what, reason ? reason : "out of memory");
}

/* Keeps OpenSSL from asking at the terminal. */
static char no_passphrase[] = "";

typedef bool certificate_user(SSL_CTX *context, X509 *certificate, size_t index);

static bool use_certificates(SSL_CTX *context, const char *pem, const char *what, certificate_user *use,
                             fa_error *err)
{
    BIO *text = BIO_new_mem_buf(pem, -1);
    size_t count = 0;
    bool ok = text != NULL;
    for (X509 *each; ok && (each = PEM_read_bio_X509(text, NULL, NULL, no_passphrase));) {
        ok = use(context, each, count++);
        X509_free(each);
    }
    BIO_free(text);
    if (!ok || ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE) {
        return fail_to_use(what, err);
    }
    ERR_clear_error();
    return count > 0 || fa_fail(err, FA_INVALID, "%s is not PEM: it has no BEGIN CERTIFICATE line", what);
}

static bool present(SSL_CTX *context, X509 *certificate, size_t index)
{
    return index == 0 ? SSL_CTX_use_certificate(context, certificate)
                      : SSL_CTX_add1_chain_cert(context, certificate);
}

static bool trust(SSL_CTX *context, X509 *certificate, size_t index)
{
    (void)index;
    /* Caches the extensions now. Otherwise the first handshakes would, on several threads at once. */
    X509_check_purpose(certificate, -1, 0);
    return X509_STORE_add_cert(SSL_CTX_get_cert_store(context), certificate);
}

/* A browser that is told the CAs' names does not offer its user certificates of others. */
static bool trust_and_name(SSL_CTX *context, X509 *certificate, size_t index)
{
    return trust(context, certificate, index) && SSL_CTX_add_client_CA(context, certificate);
}

static bool use_key(SSL_CTX *context, const char *pem, fa_error *err)
{
    BIO *text = BIO_new_mem_buf(pem, -1);
    EVP_PKEY *key = text ? PEM_read_bio_PrivateKey(text, NULL, NULL, no_passphrase) : NULL;
    BIO_free(text);
    if (!key) {
        return fa_fail(err, FA_INVALID, "the key is not a private key in PEM with no passphrase");
    }
    bool ok = X509_check_private_key(SSL_CTX_get0_certificate(context), key)
                  ? SSL_CTX_use_PrivateKey(context, key) || fail_to_use("the key", err)
                  : fa_fail(err, FA_INVALID, "the key does not belong to the certificate");
    EVP_PKEY_free(key);
    return ok;
}

static bool use_identity(SSL_CTX *context, const fa_tls_options *options, fa_error *err)
{
    if (!options->certificate || !options->key) {
        return fa_fail(err, FA_INVALID, "TLS needs both a certificate and its key");
    }
    return use_certificates(context, options->certificate, "the certificate", present, err) &&
           use_key(context, options->key, err);
}

/* A client that does not offer the port's protocol goes on without one, and so can be told in words. */
static int choose_protocol(SSL *ssl, const uint8_t **chosen, uint8_t *chosen_size, const uint8_t *offered,
                           unsigned offered_size, void *context)
{
    (void)context;
    const char *ours = SSL_get_app_data(ssl);
    int outcome = SSL_select_next_proto((uint8_t **)chosen, chosen_size, (const uint8_t *)ours,
                                        (unsigned)strlen(ours), offered, offered_size);
    return outcome == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_NOACK;
}

/* OpenSSL still records the fault, for fa_tls_peer_certificate. */
static int defer_verdict(int verified, X509_STORE_CTX *store)
{
    (void)verified;
    (void)store;
    return 1;
}

static bool set_up_server(SSL_CTX *context, const fa_tls_options *options, fa_error *err)
{
    SSL_CTX_set_options(context, SSL_OP_CIPHER_SERVER_PREFERENCE | SSL_OP_PRIORITIZE_CHACHA);
    SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_max_cert_list(context, FA_RPC_MAX_CHAIN);
    SSL_CTX_set_alpn_select_cb(context, choose_protocol, NULL);
    SSL_CTX_set_verify(context, options->ca ? SSL_VERIFY_PEER : SSL_VERIFY_NONE, defer_verdict);
    return use_identity(context, options, err) &&
           (!options->ca || use_certificates(context, options->ca, "the CA", trust_and_name, err));
}

static bool set_up_client(SSL_CTX *context, const fa_tls_options *options, fa_error *err)
{
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    if ((options->system_cas || !options->ca) && !fa_system_cas_trust(context)) {
        return fail_to_use("the system's CAs", err);
    }
    return (!options->ca || use_certificates(context, options->ca, "the CA", trust, err)) &&
           ((!options->certificate && !options->key) || use_identity(context, options, err));
}

static bool set_policy(SSL_CTX *context)
{
    enum {
        AT_LEAST_112_BITS = 2
    };
    if (SSL_CTX_get_security_level(context) < AT_LEAST_112_BITS) {
        SSL_CTX_set_security_level(context, AT_LEAST_112_BITS);
    }
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_COMPRESSION | SSL_OP_NO_TICKET);
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_NO_AUTO_CHAIN);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    return (SSL_CTX_get_min_proto_version(context) >= TLS1_2_VERSION ||
            SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION)) &&
           SSL_CTX_set_ciphersuites(context, tls13_ciphers) &&
           SSL_CTX_set_cipher_list(context, tls12_ciphers);
}

static SSL_CTX *create_context(bool is_server, fa_error *err)
{
    ERR_clear_error();
    SSL_CTX *context = SSL_CTX_new(is_server ? TLS_server_method() : TLS_client_method());
    if (!context || !set_policy(context)) {
        fail_to_use("OpenSSL", err);
        SSL_CTX_free(context);
        return NULL;
    }
    return context;
}

bool fa_tls_replace(fa_tls *tls, const fa_tls_options *options, fa_error *err)
{
    SSL_CTX *context = create_context(tls->is_server, err);
    bool ok = context && (tls->is_server ? set_up_server : set_up_client)(context, options, err);
    ERR_clear_error();
    if (ok) {
        pthread_mutex_lock(&tls->lock);
        SSL_CTX *previous = tls->context;
        tls->context = context;
        pthread_mutex_unlock(&tls->lock);
        context = previous;
    }
    SSL_CTX_free(context);
    return ok;
}

static fa_tls *allocate(bool is_server, fa_error *err)
{
    fa_tls *tls = calloc(1, sizeof *tls);
    if (!tls) {
        fa_fail_memory(err);
        return NULL;
    }
    tls->is_server = is_server;
    pthread_mutex_init(&tls->lock, NULL);
    return tls;
}

static fa_tls *create(bool is_server, const fa_tls_options *options, fa_error *err)
{
    fa_tls *tls = allocate(is_server, err);
    if (tls && !fa_tls_replace(tls, options, err)) {
        fa_tls_free(tls);
        return NULL;
    }
    return tls;
}

fa_tls *fa_tls_create_server(const fa_tls_options *options, fa_error *err)
{
    return create(true, options, err);
}

fa_tls *fa_tls_create_client(const fa_tls_options *options, fa_error *err)
{
    return create(false, options, err);
}

/* In place of all OpenSSL's checks of the chain. The handshake still proves that the server has the key. */
static int check_pin(X509_STORE_CTX *store, void *pin)
{
    uint8_t sha256[SHA256_DIGEST_LENGTH];
    bool matches = X509_digest(X509_STORE_CTX_get0_cert(store), EVP_sha256(), sha256, NULL) &&
                   memcmp(sha256, pin, sizeof sha256) == 0;
    X509_STORE_CTX_set_error(store, matches ? X509_V_OK : X509_V_ERR_APPLICATION_VERIFICATION);
    return matches;
}

fa_tls *fa_tls_create_pinned(const uint8_t sha256[32], fa_error *err)
{
    fa_tls *tls = allocate(false, err);
    if (!tls || !(tls->context = create_context(false, err))) {
        fa_tls_free(tls);
        return NULL;
    }
    memcpy(tls->pin, sha256, sizeof tls->pin);
    SSL_CTX_set_verify(tls->context, SSL_VERIFY_PEER, NULL);
    SSL_CTX_set_cert_verify_callback(tls->context, check_pin, tls->pin);
    return tls;
}

void fa_tls_free(fa_tls *tls)
{
    if (tls) {
        SSL_CTX_free(tls->context);
        pthread_mutex_destroy(&tls->lock);
        free(tls);
    }
}

SSL *fa_tls_open(fa_tls *tls, fa_tls_protocol protocol)
{
    pthread_mutex_lock(&tls->lock);
    SSL *ssl = SSL_new(tls->context);
    pthread_mutex_unlock(&tls->lock);
    const char *name = protocols[protocol];
    if (ssl && tls->is_server && SSL_set_app_data(ssl, name)) {
        SSL_set_accept_state(ssl);
        return ssl;
    }
    if (ssl && !tls->is_server &&
        SSL_set_alpn_protos(ssl, (const uint8_t *)name, (unsigned)strlen(name)) == 0) {
        SSL_set_connect_state(ssl);
        return ssl;
    }
    SSL_free(ssl);
    return NULL;
}

static void copy_common_name(const X509_NAME *subject, char *name, size_t capacity)
{
    int index = X509_NAME_get_index_by_NID(subject, NID_commonName, -1);
    if (index < 0 || X509_NAME_get_index_by_NID(subject, NID_commonName, index) >= 0) {
        return;
    }
    uint8_t *utf8 = NULL;
    int length = ASN1_STRING_to_UTF8(&utf8, X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, index)));
    const char *text = (const char *)utf8;
    if (length > 0 && (size_t)length < capacity && fa_text_is_utf8(text, (size_t)length) &&
        fa_text_is_plain(text)) {
        memcpy(name, text, (size_t)length);
    }
    OPENSSL_free(utf8);
}

static bool copy_p256_key(const EVP_PKEY *key, uint8_t point[65])
{
    char curve[32];
    BIGNUM *x = NULL;
    BIGNUM *y = NULL;
    point[0] = POINT_CONVERSION_UNCOMPRESSED;
    bool ok = key && EVP_PKEY_is_a(key, "EC") && EVP_PKEY_get_group_name(key, curve, sizeof curve, NULL) &&
              strcmp(curve, SN_X9_62_prime256v1) == 0 &&
              EVP_PKEY_get_bn_param(key, OSSL_PKEY_PARAM_EC_PUB_X, &x) &&
              EVP_PKEY_get_bn_param(key, OSSL_PKEY_PARAM_EC_PUB_Y, &y) &&
              BN_bn2binpad(x, point + 1, 32) == 32 && BN_bn2binpad(y, point + 33, 32) == 32;
    BN_free(x);
    BN_free(y);
    return ok;
}

static bool describe(const X509 *source, fa_certificate *certificate)
{
    struct tm end;
    *certificate = (fa_certificate){0};
    if (!source || !X509_digest(source, EVP_sha256(), certificate->sha256, NULL) ||
        !ASN1_TIME_to_tm(X509_get0_notAfter(source), &end)) {
        return false;
    }
    certificate->expires = timegm(&end);
    certificate->has_p256_key = copy_p256_key(X509_get0_pubkey(source), certificate->p256_key);
    copy_common_name(X509_get_subject_name(source), certificate->name, sizeof certificate->name);
    return true;
}

bool fa_tls_own_certificate(fa_tls *tls, fa_certificate *certificate)
{
    pthread_mutex_lock(&tls->lock);
    bool found = describe(SSL_CTX_get0_certificate(tls->context), certificate);
    pthread_mutex_unlock(&tls->lock);
    return found;
}

static const char *fault_of(long verdict)
{
    switch (verdict) {
    case X509_V_ERR_CERT_HAS_EXPIRED:
        return "has expired";
    case X509_V_ERR_CERT_NOT_YET_VALID:
        return "is not valid yet: check the clocks";
    case X509_V_ERR_APPLICATION_VERIFICATION:
        return "is not the one that was expected";
    case X509_V_ERR_INVALID_PURPOSE:
        return "was issued for another purpose";
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT:
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY:
    case X509_V_ERR_UNABLE_TO_VERIFY_LEAF_SIGNATURE:
    case X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT:
    case X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN:
    case X509_V_ERR_CERT_SIGNATURE_FAILURE:
        return "is not signed by a trusted CA";
    default:
        return "cannot be verified";
    }
}

bool fa_tls_peer_certificate(const SSL *ssl, fa_certificate *certificate, fa_error *err)
{
    const char *peer = SSL_is_server(ssl) ? "client" : "server";
    long verdict = SSL_get_verify_result(ssl);
    if (verdict != X509_V_OK) {
        return fa_fail(err, FA_UNAUTHENTICATED, "the %s's certificate %s (%s)", peer, fault_of(verdict),
                       X509_verify_cert_error_string(verdict));
    }
    const X509 *presented = SSL_is_init_finished(ssl) ? SSL_get0_peer_certificate(ssl) : NULL;
    if (!presented) {
        return fa_fail(err, FA_NOT_FOUND, "the %s presented no certificate", peer);
    }
    return describe(presented, certificate) ||
           fa_fail(err, FA_UNAUTHENTICATED, "the %s's certificate cannot be read", peer);
}
