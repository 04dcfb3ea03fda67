/* A server with a scripted Aggregator service, and a channel to it, on real loopback sockets. The server has
 * threads of its own; the channel's loop runs only while a test waits. */
#pragma once

#include <stdatomic.h>

#include "core/checked.h"
#include "core/clock.h"
#include "rpc/aggregator.h"
#include "rpc/channel.h"
#include "rpc/server.h"
#include "tests/unit/rpc/mint.h"

enum {
    PAYLOAD_SIZE = 40 << 20 /* more than any window and the system's buffers together */
};

typedef enum {
    FROM_MEMORY,
    FROM_COPY,
    FROM_FILE
} bulk_source;

/* What the service does. Set it before the call. */
typedef struct {
    uint64_t allowance;    /* Push: at the start */
    uint64_t step;         /* Push: added whenever that is used up */
    bool patient;          /* Push: it does not expect input */
    fa_error early_answer; /* Push: if set, a refusal and then this status follow the header */
    fa_error open_failure; /* Push: if set, the call does not open */
    bulk_source source;    /* Pull */
    uint64_t size, piece;  /* Pull: so many bytes, a piece for each on_writable if `piece` is set */
    bool cancels;          /* Wait: after its one heartbeat */
} rig_script;

/* What one end saw of a call. */
typedef struct {
    fa_call *call;
    _Atomic uint64_t bulk, messages;
    uint64_t bytes_in, bytes_out;
    uint64_t cancel_after; /* client: it cancels once it has this much bulk, if set */
    fa_error outcome;
    _Atomic bool wrong_bytes; /* some bulk differed from the payload */
    _Atomic bool closed;
} record;

typedef struct {
    rig_script script;
    uint8_t *payload;
    int payload_fd;
    fa_rpc_server *server;
    record served; /* of Push and Pull, and the outcome of Wait; one such call at a time */
    _Atomic uint64_t opened, closed;
    _Atomic(struct event_base *) last_loop; /* of the latest call */
    _Atomic(struct event *) release;        /* activating it lifts the allowance of the open Push */

    bool notes_caller;     /* for a test that makes one call at a time */
    fa_certificate caller; /* of the latest GetStatus; zero if it had none */

    minted ca;
    fa_tls *server_tls, *client_tls; /* NULL for plain text */

    struct event_base *loop;
    fa_channel *channel;
} test_rig;

/* cmocka fixtures, whose state is a rig with no server yet. */
int rig_set_up(void **state);
int rig_tear_down(void **state);
#define rig_test(test) cmocka_unit_test_setup_teardown(test, rig_set_up, rig_tear_down)
/* The same, where both ends trust the rig's CA, and the server has its certificate for 127.0.0.1. */
int rig_set_up_tls(void **state);
#define rig_tls_test(test)                                                                                   \
    {                                                                                                        \
#test " over TLS", test, rig_set_up_tls, rig_tear_down, NULL                                         \
    }

/* Options left zero get defaults under which nothing times out. Also connects the channel, if there is none.
 */
void rig_serve(test_rig *rig, fa_rpc_server_options options);
void rig_connect(test_rig *rig, const char *address, uint64_t idle_timeout);

/* Each starts a call and sends its first message. Only a Push is left open. */
fa_call *rig_start(test_rig *rig, const fa_method *method, record *seen, uint64_t timeout);
fa_call *rig_start_on(fa_channel *channel, const fa_method *method, record *seen, uint64_t timeout);
fa_code rig_get_status(test_rig *rig, record *seen);
void rig_send_bulk(const test_rig *rig, fa_call *call, bulk_source source, uint64_t offset, uint64_t size);

/* These run the channel's loop, and fail the test after half a minute. */
void rig_await(test_rig *rig, const _Atomic bool *flag);
void rig_await_count(test_rig *rig, const _Atomic uint64_t *count, uint64_t least);
void rig_run_for(test_rig *rig, uint64_t duration);
/* This leaves the channel's loop alone, like a client that is busy. */
void rig_await_asleep(const _Atomic bool *flag);

/* For rig.c: the scripted service, whose context is the rig. */
extern const fa_route rig_routes[4];
void rig_note_bulk(record *seen, const uint8_t *data, size_t size);
void rig_note_close(record *seen, const fa_call *call, const fa_error *outcome);
