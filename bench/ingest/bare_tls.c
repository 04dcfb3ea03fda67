#include "bare_tls.h"

#include <openssl/ssl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "clients/c/credentials.h"
#include "core/fs.h"

enum {
    /* Left alone, OpenSSL makes a system call or two for each record, which would flatter the transport. */
    BYTES_AT_ONCE = 256 << 10
};

static char *read_pem(const char *keys, const char *name, fa_error *err)
{
    return fa_private_text_read(fa_path_of("%s/%s", keys, name).text, err);
}

bool bare_tls_init(bare_tls *self, const char *keys, fa_error *err)
{
    signal(SIGPIPE, SIG_IGN); /* OpenSSL writes without MSG_NOSIGNAL */
    char *ca = read_pem(keys, "ca.pem", err);
    char *certificate = ca ? read_pem(keys, "server.pem", err) : NULL;
    char *key = certificate ? read_pem(keys, "server.key", err) : NULL;
    self->server = key ? fa_tls_create_server(&(fa_tls_options){certificate, key}, err) : NULL;
    self->client = self->server ? fa_tls_create_client(&(fa_tls_options){.ca = ca}, err) : NULL;
    fa_private_text_free(key);
    free(certificate);
    free(ca);
    return self->client != NULL;
}

void bare_tls_clear(bare_tls *self)
{
    fa_tls_free(self->server);
    fa_tls_free(self->client);
}

static SSL *open_on(fa_tls *tls, int fd)
{
    SSL *ssl = fa_tls_open(tls, FA_TLS_HTTP2);
    if (!ssl || !SSL_set_fd(ssl, fd)) {
        SSL_free(ssl);
        return NULL;
    }
    SSL_clear_mode(ssl, SSL_MODE_RELEASE_BUFFERS);
    return ssl;
}

SSL *bare_tls_accept(const bare_tls *self, int fd)
{
    SSL *ssl = open_on(self->server, fd);
    if (ssl) {
        SSL_set_read_ahead(ssl, 1);
        SSL_set_default_read_buffer_len(ssl, BYTES_AT_ONCE);
    }
    return ssl;
}

bool bare_tls_drain(SSL *ssl, void *buffer, size_t capacity)
{
    for (size_t got; SSL_read_ex(ssl, buffer, capacity, &got);) {
    }
    int why = SSL_get_error(ssl, 0);
    if (why == SSL_ERROR_ZERO_RETURN) {
        SSL_shutdown(ssl);
    }
    return why == SSL_ERROR_WANT_READ;
}

static bool buffer_writes(SSL *ssl)
{
    BIO *buffer = BIO_new(BIO_f_buffer());
    if (!buffer || BIO_set_write_buffer_size(buffer, BYTES_AT_ONCE) != 1 || !BIO_up_ref(SSL_get_wbio(ssl))) {
        BIO_free(buffer);
        return false;
    }
    SSL_set0_wbio(ssl, BIO_push(buffer, SSL_get_wbio(ssl)));
    return true;
}

bool bare_tls_send(const bare_tls *self, int fd, const void *data, uint64_t size, fa_error *err)
{
    SSL *ssl = open_on(self->client, fd);
    size_t written;
    /* The first shutdown says goodbye, and the second waits for the answer. */
    bool sent = ssl && SSL_connect(ssl) == 1 && buffer_writes(ssl) &&
                SSL_write_ex(ssl, data, size, &written) && SSL_shutdown(ssl) >= 0 &&
                BIO_flush(SSL_get_wbio(ssl)) == 1 && shutdown(fd, SHUT_WR) == 0 && SSL_shutdown(ssl) == 1;
    SSL_free(ssl);
    return sent || fa_fail(err, FA_IO, "cannot send to the OpenSSL sink");
}
