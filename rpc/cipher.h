/* One connection's TLS, with no I/O: records in and plain bytes out, and the reverse. It is internal to the
 * transport. A failure that trying again cannot mend is FA_UNAUTHENTICATED. The connection's wire owns it,
 * and only its event loop uses it. */
#pragma once

#include "rpc/buffer.h"
#include "rpc/tls.h"

enum {
    FA_CIPHER_RECORD = 16 << 10, /* plain bytes in a full record */
    FA_CIPHER_OVERHEAD = 32,     /* what sealing adds to each, at most */
};

typedef struct fa_cipher fa_cipher;

/* Whatever is to be sent, from the handshake on, is added to `sealed`. A client names the `server` that it
 * expects, as HOST:PORT; a server passes NULL. */
fa_cipher *fa_cipher_create(fa_tls *tls, const char *server, fa_buffer *sealed, fa_error *err);
void fa_cipher_free(fa_cipher *cipher); /* accepts NULL */

/* Takes all the `*size` bytes at `buffer + FA_CIPHER_RECORD`, and leaves `*size` plain bytes at `buffer`. The
 * gap is for the record that an earlier call began, so nothing decrypted is ever left waiting. Those bytes
 * are good even after a failure, which ends the connection. */
bool fa_cipher_open(fa_cipher *cipher, uint8_t *buffer, size_t *size, fa_error *err);
bool fa_cipher_is_established(const fa_cipher *cipher);
bool fa_cipher_seal(fa_cipher *cipher, const uint8_t *data, size_t size, fa_error *err);
void fa_cipher_say_goodbye(fa_cipher *cipher);

const fa_certificate *fa_cipher_certificate(const fa_cipher *cipher); /* the peer's, if it is verified */
/* Fails if the peer presented a certificate that is not. */
bool fa_cipher_check_peer(const fa_cipher *cipher, fa_error *err);

/* Whether a connection that begins with this byte speaks TLS. */
bool fa_cipher_recognises(uint8_t first);
