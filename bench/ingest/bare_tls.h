/* OpenSSL alone at each end of a socket. Both ends take their settings from the transport, and so agree on
 * the same cipher as the daemon and its clients do. */
#pragma once

#include <stddef.h>

#include "rpc/tls.h"

typedef struct {
    fa_tls *server, *client;
} bare_tls;

/* From the folder that `fedagg init` made. Call bare_tls_clear even if it fails. */
bool bare_tls_init(bare_tls *self, const char *keys, fa_error *err);
void bare_tls_clear(bare_tls *self);

/* For a socket that does not block. NULL if memory has run out. */
SSL *bare_tls_accept(const bare_tls *self, int fd);
/* Decrypts what has come into `buffer`, over and over. Gives whether more is to come. */
bool bare_tls_drain(SSL *ssl, void *buffer, size_t capacity);

/* For a socket that blocks. Returns once the other end has decrypted everything. */
bool bare_tls_send(const bare_tls *self, int fd, const void *data, uint64_t size, fa_error *err);
