/* Makes a connection to a server through a proxy. The caller owns the tunnel, and uses it only on the thread
 * of its event loop. */
#pragma once

#include "rpc/dialer.h"
#include "rpc/proxy.h"

typedef struct fa_tunnel fa_tunnel;

/* As fa_dialer_create, and borrows `proxy` too. Reaching the proxy and its answer each get `timeout`. */
fa_tunnel *fa_tunnel_create(struct event_base *loop, const fa_proxy *proxy, const char *server,
                            uint64_t timeout, fa_dialer_done *done, void *context, fa_error *err);
void fa_tunnel_free(fa_tunnel *tunnel); /* accepts NULL */
