/* Works out from a client's options how to reach the server: its address, TLS, and who the caller is. The
 * client owns its route. */
#pragma once

#include "fedagg/client.h"
#include "rpc/tls.h"
#include "secure/signature.h"

/* Zeroed, it is empty. */
typedef struct {
    char *server, *name, *token; /* the last two may be empty */
    fa_tls *tls;                 /* NULL for plain text */
    fa_signer *signer;           /* the key of its certificate; NULL if it has none, or that is not P-256 */
    /* The token would cross a network in plain text, and nobody has said that it may. So it is held back
     * until the server shows that it enrolls nobody, by answering without it. Then it can only be the
     * admin.token of a daemon that its operator has put on a trusted network. */
    bool withholds_token;
} fa_client_route;

/* Clear it either way. */
bool fa_client_route_find(fa_client_route *route, const fa_client_options *options, fa_error *err);
void fa_client_route_clear(fa_client_route *route);

/* Fails, saying why the token is not sent. */
bool fa_client_route_refuse_token(const fa_client_route *route, fa_error *err);
