/* All that a connection does ends in a flush: calls that are due advance, nghttp2's frames gather into a
 * batch, and the batch is written. A flush follows each read, and is otherwise asked for with a nudge, so
 * whatever was queued in one turn of the loop leaves together. Reads and writes are rationed, so that others
 * get their turn. Calls and connections are freed only at the end of their own step of a flush, never under a
 * callback. */
#include "rpc/connection.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/checked.h"
#include "core/clock.h"
#include "core/log.h"
#include "rpc/event.h"
#include "rpc/session.h"
#include "rpc/stream.h"
#include "rpc/watchdog.h"

enum {
    READ_SIZE = 256 << 10,
    FULL_READ = READ_SIZE - 3 * FA_CIPHER_RECORD, /* after this much, more is likely to be waiting */
    SMALLEST_READ_BATCH = 32 << 10,
    READS_A_TURN = 4,
    BATCHES_A_TURN = 4,
    MAX_UNSENT_FRAMES = 512, /* beyond this the peer is not reading, so nor do we */
};

static const uint64_t default_idle_timeout = 60 * FA_SECOND;

bool fa_endpoint_init(fa_endpoint *endpoint, fa_error *err)
{
    TAILQ_INIT(&endpoint->connections);
    if (endpoint->idle_timeout == 0) {
        endpoint->idle_timeout = default_idle_timeout;
    }
    endpoint->read_buffer = malloc(READ_SIZE);
    return endpoint->read_buffer || fa_fail_memory(err);
}

void fa_endpoint_close_all(fa_endpoint *endpoint, const fa_error *why)
{
    for (fa_connection *first; (first = TAILQ_FIRST(&endpoint->connections));) {
        fa_connection_close(first, why);
        assert(TAILQ_FIRST(&endpoint->connections) != first);
    }
}

void fa_endpoint_clear(fa_endpoint *endpoint)
{
    free(endpoint->read_buffer);
    endpoint->read_buffer = NULL;
}

void fa_connection_nudge(fa_connection *connection)
{
    if (!connection->flushing) {
        connection->flushing = true;
        event_active(connection->nudge, 0, 0);
    }
}

void fa_connection_fail(fa_connection *connection, const fa_error *why)
{
    if (fa_connection_has_failed(connection)) {
        return;
    }
    connection->failure = *why;
    if (!fa_connection_role(connection)->is_server && connection->wire.fd >= 0) {
        bool says_enough = connection->greeted || why->code == FA_UNAUTHENTICATED;
        fa_error_prefix(&connection->failure, says_enough ? "%s" : "%s did not answer as a gRPC server",
                        connection->peer.text);
        if (connection->endpoint->proxy) {
            fa_error_prefix(&connection->failure, "beyond the proxy %s", connection->endpoint->proxy);
        }
        if (!connection->greeted && why->code == FA_MALFORMED) {
            connection->failure.code = FA_UNAVAILABLE;
        }
    }
    fa_connection_nudge(connection);
}

void fa_connection_retire(fa_connection *connection)
{
    if (!connection->retiring && connection->call_count > 0 && fa_connection_role(connection)->is_server) {
        fa_session_check(connection, nghttp2_submit_shutdown_notice(connection->session));
    }
    connection->retiring = true;
    fa_connection_nudge(connection);
}

/* A client that is still sending when the socket closes reports a broken pipe, and not the answer that it has
 * yet to read. */
void fa_connection_dismiss(fa_connection *connection)
{
    connection->linger_until = fa_now() + FA_SECOND;
    fa_connection_retire(connection);
}

static void free_connection(fa_connection *connection)
{
    fa_event_free(connection->readable);
    fa_event_free(connection->writable);
    fa_event_free(connection->nudge);
    fa_event_free(connection->watchdog.tick);
    fa_event_free(connection->watchdog.alarm);
    nghttp2_session_del(connection->session);
    fa_wire_close(&connection->wire);
    free(connection);
}

static void advance_due_calls(fa_connection *connection)
{
    while (!TAILQ_EMPTY(&connection->due)) {
        fa_call *call = TAILQ_FIRST(&connection->due);
        TAILQ_REMOVE(&connection->due, call, due_link);
        call->is_due = false;
        fa_call_advance(call);
    }
}

static void end_calls(fa_connection *connection, const fa_error *why)
{
    fa_call *call;
    TAILQ_FOREACH (call, &connection->calls, link) {
        fa_call_stop(call, why);
    }
    advance_due_calls(connection);
}

static void destroy(fa_connection *connection)
{
    fa_endpoint *endpoint = connection->endpoint;
    end_calls(connection, &connection->failure);
    TAILQ_REMOVE(&endpoint->connections, connection, link);
    endpoint->on_gone(endpoint, connection);
    free_connection(connection);
}

/* Returns whether anything came. */
static bool receive(fa_connection *connection)
{
    bool heard = false;
    fa_endpoint *endpoint = connection->endpoint;
    endpoint->reading = true;
    size_t size = READ_SIZE;
    for (int i = 0; i < READS_A_TURN && size >= FULL_READ && !fa_connection_has_failed(connection); i++) {
        fa_error err;
        bool is_open = fa_wire_read(&connection->wire, endpoint->read_buffer, READ_SIZE, &size, &err);
        heard |= size > 0;
        if (size > 0 && !connection->lingering) {
            connection->watchdog.silent_ticks = 0;
            fa_session_receive(connection, endpoint->read_buffer, size);
        }
        if (!is_open) {
            fa_connection_fail(connection, &err);
        }
    }
    endpoint->reading = false;
    return heard;
}

void fa_connection_catch_up(fa_connection *connection)
{
    if (connection->wire.fd >= 0 && !connection->endpoint->reading) {
        fa_connection_nudge(connection);
        receive(connection);
    }
}

/* A server keeps quiet until it knows that the peer speaks HTTP/2. */
static bool may_send(const fa_connection *connection)
{
    return fa_wire_is_ready(&connection->wire) && !connection->lingering &&
           (connection->greeted || !fa_connection_role(connection)->is_server ||
            !nghttp2_session_want_read(connection->session));
}

static void gather(fa_connection *connection)
{
    do {
        advance_due_calls(connection);
        if (may_send(connection)) {
            fa_session_send(connection);
        }
    } while (!TAILQ_EMPTY(&connection->due));

    /* GOAWAY overtakes and ends all else, so it waits for the last trailers to reach the wire. */
    if (connection->retiring && connection->call_count == 0 && may_send(connection) &&
        !fa_wire_is_full(&connection->wire)) {
        fa_session_check(connection,
                         nghttp2_session_terminate_session(connection->session, NGHTTP2_NO_ERROR));
        fa_session_send(connection);
    }
}

static void write_batch(fa_connection *connection)
{
    fa_error err;
    if (!fa_wire_write(&connection->wire, &err)) {
        fa_connection_catch_up(connection); /* the peer may have answered before it hung up */
        fa_connection_fail(connection, &err);
    }
    connection->blocked = !fa_wire_is_empty(&connection->wire);
    fa_call *call;
    TAILQ_FOREACH (call, &connection->calls, link) {
        fa_call_note_written(call);
    }
}

static void transmit(fa_connection *connection)
{
    gather(connection);
    for (int i = 0; i < BATCHES_A_TURN; i++) {
        if (fa_connection_has_failed(connection) || connection->blocked ||
            fa_wire_is_empty(&connection->wire)) {
            return;
        }
        write_batch(connection);
        gather(connection);
    }
}

static bool is_session_over(const fa_connection *connection)
{
    if (!may_send(connection)) {
        return connection->retiring && connection->call_count == 0;
    }
    return !nghttp2_session_want_read(connection->session) &&
           !nghttp2_session_want_write(connection->session);
}

/* Closing a socket while the peer still sends would discard what it has not yet taken, so a server lingers.
 */
static void wind_down(fa_connection *connection)
{
    fa_error why;
    if (connection->protocol_error) {
        fa_error_set(&why, FA_MALFORMED, "HTTP/2 failed: %s",
                     nghttp2_http2_strerror(connection->protocol_error));
    } else {
        fa_error_set(&why, FA_UNAVAILABLE, "the connection was closed");
    }
    if (fa_connection_role(connection)->is_server) {
        connection->lingering = true;
        end_calls(connection, &why);
        if (fa_wire_acknowledged(&connection->wire) < connection->wire.queued ||
            fa_now() < connection->linger_until) {
            /* No event tells of acknowledgements, so it looks again, ever less often. */
            connection->linger_delay = fa_min(2 * connection->linger_delay + FA_MILLISECOND, FA_SECOND / 2);
            fa_watchdog_wake_by(connection, fa_now() + connection->linger_delay);
            return;
        }
    }
    fa_connection_fail(connection, &why);
}

static void watch(fa_connection *connection, struct event *event, bool *watching, bool wanted)
{
    if (wanted != *watching && connection->wire.fd >= 0) {
        *watching = wanted;
        if ((wanted ? event_add(event, NULL) : event_del(event)) != 0) {
            fa_connection_fail(connection,
                               &(fa_error){FA_NO_MEMORY, "the event loop cannot watch the socket"});
        }
    }
}

/* Waking for each few packets of a slow upload costs several times as much as reading them. A batch is at
 * most half of what is due, so it fills without an answer from this end, and never holds up the end of a
 * payload. Other calls on the connection, and whatever this end is sending, must not wait for it. */
static size_t choose_read_batch(const fa_connection *connection)
{
    const fa_call *call = TAILQ_FIRST(&connection->calls);
    if (connection->call_count != 1 || fa_outbox_pending(&call->outbox) > 0) {
        return 0;
    }
    uint64_t due = fa_inbox_due_bytes(call);
    size_t batch = READ_SIZE;
    while (2 * batch > due && batch >= SMALLEST_READ_BATCH) {
        batch /= 2;
    }
    return batch >= SMALLEST_READ_BATCH ? batch : 0;
}

/* The event's timeout reads a batch that does not fill. It starts again whenever the event fires. */
static void batch_reads(fa_connection *connection, size_t bytes)
{
    size_t before = connection->wire.batch_read;
    if (bytes > 0 && before == 0 &&
        !fa_event_add_after(connection->readable, FA_RPC_LONGEST_BATCH_MS * FA_MILLISECOND)) {
        return;
    }
    if (bytes == 0 && before > 0) {
        event_remove_timer(connection->readable);
    }
    if (bytes != before) {
        fa_wire_batch_reads(&connection->wire, bytes);
    }
}

/* A peer that has gone quiet gets no batch, so that it costs no timer. */
static void flush(fa_connection *connection, bool is_quiet)
{
    connection->flushing = true;
    if (!fa_connection_has_failed(connection)) {
        transmit(connection);
    }
    if (!fa_connection_has_failed(connection) && (connection->lingering || is_session_over(connection))) {
        wind_down(connection);
    }
    if (!fa_connection_has_failed(connection)) {
        watch(connection, connection->writable, &connection->watching_writes,
              !fa_wire_is_empty(&connection->wire));
        watch(connection, connection->readable, &connection->watching_reads,
              nghttp2_session_get_outbound_queue_size(connection->session) < MAX_UNSENT_FRAMES ||
                  !connection->blocked || !fa_connection_role(connection)->is_server);
    }
    if (!fa_connection_has_failed(connection)) {
        batch_reads(connection, connection->watching_reads && !is_quiet ? choose_read_batch(connection) : 0);
        connection->flushing = false;
        return;
    }
    if (fa_connection_role(connection)->is_server) {
        fa_log_limited(connection->failure.code == FA_UNAUTHENTICATED ? FA_LOG_WARNING : FA_LOG_DEBUG,
                       "%s: %s", connection->peer.text, connection->failure.message);
    }
    destroy(connection);
}

static void on_event(evutil_socket_t fd, short what, void *context)
{
    (void)fd;
    fa_connection *connection = context;
    connection->flushing = true;
    if (what & EV_WRITE) {
        connection->blocked = false;
    }
    if (what & EV_TIMEOUT && connection->wire.batch_read == 0) {
        event_remove_timer(
            connection->readable); /* libevent keeps a timer that was removed while it was due */
    }
    bool is_quiet = what & (EV_READ | EV_TIMEOUT) && !receive(connection);
    flush(connection, is_quiet);
}

void fa_connection_close(fa_connection *connection, const fa_error *why)
{
    connection->flushing = true;
    connection->retiring = true;
    connection->blocked = false;
    end_calls(connection, why);
    if (!fa_connection_has_failed(connection)) {
        transmit(connection);
    }
    fa_connection_fail(connection, why);
    destroy(connection);
}

fa_connection *fa_connection_create(fa_endpoint *endpoint, const char *peer, fa_error *err)
{
    fa_connection *connection = calloc(1, sizeof *connection);
    if (!connection) {
        fa_fail_memory(err);
        return NULL;
    }
    connection->endpoint = endpoint;
    connection->idle_since = fa_now();
    snprintf(connection->peer.text, sizeof connection->peer.text, "%s", peer);
    TAILQ_INIT(&connection->calls);
    TAILQ_INIT(&connection->due);
    fa_wire_init(&connection->wire, endpoint->held_quota, endpoint->role->is_server);
    connection->nudge = event_new(endpoint->loop, -1, 0, on_event, connection);
    if (!(connection->nudge || fa_fail_memory(err)) || !fa_watchdog_create(connection, err) ||
        !fa_session_create(connection, err)) {
        free_connection(connection);
        return NULL;
    }
    TAILQ_INSERT_TAIL(&endpoint->connections, connection, link);
    return connection;
}

void fa_connection_attach(fa_connection *connection, int fd, const char *server)
{
    struct event_base *loop = connection->endpoint->loop;
    fa_error err;
    if (!fa_wire_attach(&connection->wire, fd, connection->endpoint->tls, server, &err)) {
        fa_connection_fail(connection, &err);
        return;
    }
    connection->readable = event_new(loop, fd, EV_READ | EV_PERSIST, on_event, connection);
    connection->writable = event_new(loop, fd, EV_WRITE | EV_PERSIST, on_event, connection);
    if (!connection->readable || !connection->writable || !fa_watchdog_start(connection)) {
        fa_connection_fail(connection, &(fa_error){FA_NO_MEMORY, "out of memory"});
    }
    fa_call *call;
    TAILQ_FOREACH (call, &connection->calls, link) {
        fa_call_mark_due(call);
    }
    fa_connection_nudge(connection);
}
