/* A gRPC server: a listener, and event loops on threads of their own. It answers health checks and reflection
 * itself. The program must have called evthread_use_pthreads, and must ignore SIGPIPE. One thread creates,
 * drains and frees the server. The routes' callbacks run on the loops. */
#pragma once

#include "rpc/call.h"
#include "rpc/tls.h"

typedef struct {
    const fa_method *method;
    const fa_call_handler *handler;
    /* Returns the new call's context. After NULL the call ends with `err`, and no callback follows. */
    void *(*open)(void *service, fa_call *call, fa_error *err);
    const void *details; /* optional: lets several routes share one `open` */
} fa_route;

/* Returns the route that a call came by. */
const fa_route *fa_call_route(const fa_call *call);
/* Sends a response that has only `part`, which is a message in one of its oneofs. `field` is that member's
 * case. */
void fa_call_send_part(fa_call *call, unsigned field, const ProtobufCMessage *part);

typedef struct {
    const char *listen; /* HOST:PORT; port 0 picks a free one */
    size_t loops;
    size_t max_connections;  /* or fewer, if RLIMIT_NOFILE is too low; 0 for no limit but that */
    size_t held_descriptors; /* that the service keeps open, besides the usual few */
    uint64_t idle_timeout;   /* nanoseconds without progress, for a call or a handshake; 0 for a minute */
    /* Each is 0, or less than its bound in bounds.h, which it then replaces. */
    size_t message_quota, held_quota, most_unpacked;
    const fa_route *routes;
    size_t route_count;
    /* Optional: asked before any call opens, but for a health check. After false the call ends with `err`. */
    bool (*admit)(void *service, const fa_call *call, const char *path, fa_error *err);
    void *service;
    fa_tls *tls; /* NULL for plain text */
} fa_rpc_server_options;

typedef struct fa_rpc_server fa_rpc_server;

/* Binds, so that a taken port is known early. Connections wait in the backlog until fa_rpc_server_start. */
fa_rpc_server *fa_rpc_server_create(const fa_rpc_server_options *options, fa_error *err);
bool fa_rpc_server_start(fa_rpc_server *server, fa_error *err);
const char *fa_rpc_server_address(const fa_rpc_server *server); /* as bound, with the real port */
size_t fa_rpc_server_connections(const fa_rpc_server *server);

/* Has `admit` asked again of every open call, soon, and ends those that it refuses. From any thread. */
void fa_rpc_server_review(fa_rpc_server *server);

/* Stops accepting, sends GOAWAY, and gives open calls up to `grace` nanoseconds to end before ending them as
 * FA_UNAVAILABLE. On return every call has had its on_close. The loops still run, for work that outlives
 * calls. */
void fa_rpc_server_drain(fa_rpc_server *server, uint64_t grace);
/* Drains with no grace if that is still to do, and joins the loops. Accepts NULL. */
void fa_rpc_server_free(fa_rpc_server *server);
