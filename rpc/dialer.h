/* Makes a TCP connection, trying each address that a name resolves to. The caller owns the dialer, and uses
 * it only on the thread of its event loop. */
#pragma once

#include <event2/event.h>
#include <stdint.h>

#include "fedagg/error.h"

typedef struct fa_dialer fa_dialer;

/* Gets the socket, or -1 and why. It comes once, from the loop, and may free the dialer. */
typedef void fa_dialer_done(void *context, int fd, const fa_error *err);

/* Borrows `server`. The addresses share `timeout`. */
fa_dialer *fa_dialer_create(struct event_base *loop, const char *server, uint64_t timeout,
                            fa_dialer_done *done, void *context, fa_error *err);
void fa_dialer_free(fa_dialer *dialer); /* accepts NULL */
