/* One of a server's event loops, on a thread of its own. Other threads reach it only through these functions.
 * The server owns it. */
#pragma once

#include "rpc/buffer.h"
#include "rpc/server.h"

typedef enum {
    FA_LOOP_SERVING,
    FA_LOOP_DRAINING, /* open calls may end by themselves */
    FA_LOOP_CLOSED,   /* it has no connections, and runs on for others' events */
    FA_LOOP_EXITED,
} fa_loop_phase;

typedef struct {
    const fa_rpc_server_options *server;
    fa_quota *message_quota, *held_quota;
    void (*on_gone)(void *context); /* once for each connection that it was given */
    void *context;
} fa_loop_options;

typedef struct fa_loop fa_loop;

fa_loop *fa_loop_create(const fa_loop_options *options, fa_error *err);
bool fa_loop_start(fa_loop *loop, fa_error *err);
void fa_loop_free(fa_loop *loop); /* closes its connections and joins it; accepts NULL */

struct event_base *fa_loop_base(const fa_loop *loop);
size_t fa_loop_connections(const fa_loop *loop);

/* These return at once, and the loop acts soon after. */
void fa_loop_give(fa_loop *loop, int fd, const char *peer);
void fa_loop_shed(fa_loop *loop, size_t count);
void fa_loop_review(fa_loop *loop);
void fa_loop_enter(fa_loop *loop, fa_loop_phase phase);
