/* A connection's nghttp2 session: its settings, and the callbacks that tie its streams to calls. The
 * connection owns the session, and only its event loop calls these functions. */
#pragma once

#include "rpc/connection.h"

bool fa_session_create(fa_connection *connection, fa_error *err);

/* Both fail the connection if they must. Receiving runs the callbacks of handlers; sending runs none. */
void fa_session_receive(fa_connection *connection, const uint8_t *data, size_t size);
void fa_session_send(fa_connection *connection); /* moves frames to the wire, until that is full */

/* For a stream's body: whatever its call queues. */
nghttp2_data_provider fa_session_body(void);
/* Borrows both strings until the header is submitted. */
nghttp2_nv fa_header(const char *name, const char *value);
/* Takes the result of an nghttp2_submit function. A frame that is lost leaves the connection of no use. */
void fa_session_check(fa_connection *connection, int result);
