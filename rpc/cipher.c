/* OpenSSL never sees the socket. Its BIO reads from what the wire has just received, and writes to a buffer
 * that the wire sends. So one system call moves many records, OpenSSL never has to repeat a write, and it
 * cannot raise SIGPIPE. */
#include "rpc/cipher.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <stdlib.h>
#include <string.h>

#include "core/checked.h"
#include "rpc/address.h"
#include "rpc/bounds.h"

struct fa_cipher {
    SSL *ssl;
    BIO_METHOD *method;
    const uint8_t *input;
    size_t input_size;
    fa_buffer *sealed;
    fa_host_name host; /* that a client expects */
    bool established, broken;
    fa_code peer_check; /* the result for the peer's certificate */
    fa_certificate certificate;
};

static int read_input(BIO *bio, char *data, size_t capacity, size_t *size)
{
    fa_cipher *cipher = BIO_get_data(bio);
    BIO_clear_retry_flags(bio);
    *size = fa_min(capacity, cipher->input_size);
    if (*size == 0) {
        BIO_set_retry_read(bio);
        return 0;
    }
    memcpy(data, cipher->input, *size);
    cipher->input += *size;
    cipher->input_size -= *size;
    return 1;
}

/* The limit stops a peer that provokes answers, such as to renegotiation, and does not read them. */
static int write_output(BIO *bio, const char *data, size_t size, size_t *written)
{
    fa_buffer *sealed = ((fa_cipher *)BIO_get_data(bio))->sealed;
    fa_error err;
    BIO_clear_retry_flags(bio);
    bool ok = sealed->size + size <= FA_RPC_MAX_SEALED && fa_buffer_append(sealed, data, size, &err);
    *written = ok ? size : 0;
    return ok;
}

static long control(BIO *bio, int command, long number, void *pointer)
{
    (void)bio;
    (void)number;
    (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

static bool attach_bio(fa_cipher *cipher)
{
    cipher->method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "fedagg");
    bool described = cipher->method && BIO_meth_set_read_ex(cipher->method, read_input) &&
                     BIO_meth_set_write_ex(cipher->method, write_output) &&
                     BIO_meth_set_ctrl(cipher->method, control);
    BIO *bio = described ? BIO_new(cipher->method) : NULL;
    if (bio) {
        BIO_set_data(bio, cipher);
        BIO_set_init(bio, 1);
        SSL_set_bio(cipher->ssl, bio, bio);
    }
    return bio != NULL;
}

static bool fail_by_alert(const fa_cipher *cipher, int alert, fa_error *err)
{
    const char *text = SSL_alert_desc_string_long(alert);
    bool is_server = SSL_is_server(cipher->ssl);
    switch (alert) {
    case SSL_AD_BAD_CERTIFICATE:
    case SSL_AD_UNSUPPORTED_CERTIFICATE:
    case SSL_AD_CERTIFICATE_REVOKED:
    case SSL_AD_CERTIFICATE_EXPIRED:
    case SSL_AD_CERTIFICATE_UNKNOWN:
    case SSL_AD_UNKNOWN_CA:
        return fa_fail(err, FA_UNAUTHENTICATED, "the %s refused this %s's certificate (%s)",
                       is_server ? "client" : "server", is_server ? "server" : "client", text);
    case SSL_AD_CERTIFICATE_REQUIRED:
        return fa_fail(err, FA_UNAUTHENTICATED, "the server requires a client certificate");
    default:
        return fa_fail(
            err, cipher->established || alert == SSL_AD_INTERNAL_ERROR ? FA_UNAVAILABLE : FA_UNAUTHENTICATED,
            "the %s broke off TLS (%s)", is_server ? "client" : "server", text);
    }
}

static bool fail_by_certificate(const fa_cipher *cipher, fa_error *err)
{
    long verdict = SSL_get_verify_result(cipher->ssl);
    if (verdict == X509_V_ERR_HOSTNAME_MISMATCH || verdict == X509_V_ERR_IP_ADDRESS_MISMATCH) {
        return fa_fail(err, FA_UNAUTHENTICATED,
                       "the server's certificate is not for the %s %s: connect by a name that it lists",
                       verdict == X509_V_ERR_HOSTNAME_MISMATCH ? "host name" : "address", cipher->host.text);
    }
    fa_certificate unused;
    fa_tls_peer_certificate(cipher->ssl, &unused, err);
    return false;
}

/* Returns true if OpenSSL only stopped for want of input. */
static bool check_stop(fa_cipher *cipher, int result, fa_error *err)
{
    int kind = SSL_get_error(cipher->ssl, result);
    if (kind == SSL_ERROR_WANT_READ) {
        return true;
    }
    unsigned long error = ERR_peek_error();
    int reason = ERR_GET_LIB(error) == ERR_LIB_SSL ? ERR_GET_REASON(error) : 0;
    const char *text = ERR_reason_error_string(error);
    ERR_clear_error();
    cipher->broken = true;
    if (kind == SSL_ERROR_ZERO_RETURN) {
        return fa_fail(err, FA_UNAVAILABLE, "the connection was closed");
    }
    if (!SSL_is_server(cipher->ssl) && SSL_get_verify_result(cipher->ssl) != X509_V_OK) {
        return fail_by_certificate(cipher, err);
    }
    if (reason > SSL_AD_REASON_OFFSET && reason <= SSL_AD_REASON_OFFSET + UINT8_MAX) {
        return fail_by_alert(cipher, reason - SSL_AD_REASON_OFFSET, err);
    }
    bool may_pass = cipher->established || !text || ERR_FATAL_ERROR(error);
    return fa_fail(err, may_pass ? FA_UNAVAILABLE : FA_UNAUTHENTICATED, "TLS failed: %s",
                   text ? text : "no room for what it has to send");
}

static bool shake_hands(fa_cipher *cipher, fa_error *err)
{
    int result = SSL_do_handshake(cipher->ssl);
    if (result != 1) {
        return check_stop(cipher, result, err);
    }
    const uint8_t *protocol;
    unsigned protocol_size;
    SSL_get0_alpn_selected(cipher->ssl, &protocol, &protocol_size);
    fa_error why;
    cipher->peer_check = fa_tls_peer_certificate(cipher->ssl, &cipher->certificate, &why) ? FA_OK : why.code;
    cipher->established = protocol_size > 0 || SSL_is_server(cipher->ssl);
    ERR_clear_error();
    return cipher->established ||
           fa_fail(err, FA_UNAUTHENTICATED,
                   "the server speaks TLS but does not offer HTTP/2 (ALPN h2): is this the gRPC port?");
}

/* An address is looked for among the certificate's addresses, and is never sent as a name. */
static bool expect_host(fa_cipher *cipher, const char *server, fa_error *err)
{
    cipher->host = fa_address_host(server);
    char *host = cipher->host.text;
    SSL_set_hostflags(cipher->ssl, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    bool ok = X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(cipher->ssl), host) ||
              (*host && *host != '.' && SSL_set1_host(cipher->ssl, host) &&
               SSL_set_tlsext_host_name(cipher->ssl, host));
    ERR_clear_error();
    return ok || fa_fail(err, FA_INVALID, "TLS needs the server's host name or address");
}

fa_cipher *fa_cipher_create(fa_tls *tls, const char *server, fa_buffer *sealed, fa_error *err)
{
    fa_cipher *cipher = malloc(sizeof *cipher);
    if (cipher) {
        *cipher =
            (fa_cipher){.ssl = fa_tls_open(tls, FA_TLS_HTTP2), .sealed = sealed, .peer_check = FA_NOT_FOUND};
    }
    if (!((cipher && cipher->ssl && attach_bio(cipher)) || fa_fail_memory(err)) ||
        (server && !(expect_host(cipher, server, err) && shake_hands(cipher, err)))) {
        fa_cipher_free(cipher);
        return NULL;
    }
    return cipher;
}

void fa_cipher_free(fa_cipher *cipher)
{
    if (cipher) {
        SSL_free(cipher->ssl);
        BIO_meth_free(cipher->method);
        free(cipher);
    }
}

bool fa_cipher_open(fa_cipher *cipher, uint8_t *buffer, size_t *size, fa_error *err)
{
    size_t capacity = FA_CIPHER_RECORD + *size;
    cipher->input = buffer + FA_CIPHER_RECORD;
    cipher->input_size = *size;
    *size = 0;
    ERR_clear_error();
    bool ok = cipher->established || shake_hands(cipher, err);
    if (ok && cipher->established) {
        for (size_t more; SSL_read_ex(cipher->ssl, buffer + *size, capacity - *size, &more);) {
            *size += more;
        }
        ok = check_stop(cipher, 0, err);
    }
    cipher->input_size = 0;
    return ok;
}

bool fa_cipher_is_established(const fa_cipher *cipher)
{
    return cipher->established;
}

bool fa_cipher_seal(fa_cipher *cipher, const uint8_t *data, size_t size, fa_error *err)
{
    size_t written;
    return SSL_write_ex(cipher->ssl, data, size, &written) ||
           (check_stop(cipher, 0, err) && fa_fail(err, FA_UNAVAILABLE, "the peer began another handshake"));
}

void fa_cipher_say_goodbye(fa_cipher *cipher)
{
    if (cipher->established && !cipher->broken) {
        SSL_shutdown(cipher->ssl);
        ERR_clear_error();
    }
}

const fa_certificate *fa_cipher_certificate(const fa_cipher *cipher)
{
    return cipher->peer_check == FA_OK ? &cipher->certificate : NULL;
}

bool fa_cipher_check_peer(const fa_cipher *cipher, fa_error *err)
{
    fa_certificate unused;
    return cipher->peer_check != FA_UNAUTHENTICATED || fa_tls_peer_certificate(cipher->ssl, &unused, err);
}

bool fa_cipher_recognises(uint8_t first)
{
    return first == SSL3_RT_HANDSHAKE || first == SSL3_RT_ALERT;
}
