/* Idleness is counted in ticks of a steady timer, and progress only zeroes a counter. So the data path reads
 * no clock and moves no timer, and a loop that has not run for hours has missed one tick, which harms no
 * peer.
 *
 * On a slow link the system's buffers hide progress for a long time, so output counts as moving for as long
 * as the peer's system goes on acknowledging it. */
#include "rpc/watchdog.h"

#include "core/checked.h"
#include "core/clock.h"
#include "rpc/bounds.h"
#include "rpc/event.h"
#include "rpc/session.h"
#include "rpc/stream.h"

/* What the peer's system took since the last tick. */
typedef struct {
    uint64_t from, to;
} taken;

static bool took_some_before(taken bytes, uint64_t offset)
{
    return bytes.to > bytes.from && bytes.from < offset;
}

/* Counts a tick if `stalled`, and says whether that makes a whole timeout. The first may come at once. */
static bool expires(unsigned *ticks, bool stalled)
{
    *ticks = stalled ? *ticks + 1 : 0;
    return *ticks > FA_TICKS_A_TIMEOUT;
}

static fa_name idle_limit(const fa_connection *connection)
{
    return fa_name_duration(connection->endpoint->idle_timeout);
}

static bool is_input_stalled(const fa_call *call)
{
    return call->stage == FA_CALL_OPEN && call->expects_input && !call->inbox.ended &&
           !fa_inbox_is_holding(&call->inbox);
}

static bool is_output_stalled(const fa_call *call, taken bytes)
{
    nghttp2_session *session = call->connection->session;
    if (!call->writing && fa_outbox_pending(&call->outbox) == 0) {
        return false;
    }
    int32_t window = nghttp2_session_get_stream_remote_window_size(session, call->stream_id);
    if (window < 0 && !call->writing) {
        return false; /* the request is waiting for a stream */
    }
    bool waits_its_turn = window > 0 && nghttp2_session_get_remote_window_size(session) > 0;
    return !took_some_before(bytes, waits_its_turn ? UINT64_MAX : call->wire_end);
}

static void check_call(fa_call *call, taken bytes)
{
    if (expires(&call->input_ticks, is_input_stalled(call))) {
        bool hogging = fa_buffer_is_crowding(&call->inbox.deframer.body, FA_RPC_MESSAGE_RESERVE);
        fa_call_fail(call, FA_TIMEOUT, "%s came from %s for %s", hogging ? "no whole message" : "nothing",
                     fa_call_peer(call), idle_limit(call->connection).text);
    } else if (expires(&call->output_ticks, is_output_stalled(call, bytes))) {
        fa_call_fail(call, FA_TIMEOUT, "%s took nothing of what was sent for %s", fa_call_peer(call),
                     idle_limit(call->connection).text);
    }
}

static bool keep_alive(fa_connection *connection, taken bytes, fa_error *err)
{
    const fa_endpoint_role *role = fa_connection_role(connection);
    unsigned *silent = &connection->watchdog.silent_ticks;
    if (!role->is_server && connection->call_count == 0) {
        *silent = 0;
    } else if (++*silent == role->ticks_to_ping) {
        connection->watchdog.ping_offset = connection->wire.queued;
        fa_session_check(connection, nghttp2_submit_ping(connection->session, NGHTTP2_FLAG_NONE, NULL));
        fa_connection_nudge(connection);
    } else if (*silent > role->ticks_to_ping && took_some_before(bytes, connection->watchdog.ping_offset)) {
        *silent = role->ticks_to_ping; /* the ping is still behind other bytes */
    }
    return *silent < role->ticks_to_ping + role->ticks_to_answer ||
           fa_fail(err, FA_UNAVAILABLE, "no answer to a keepalive ping");
}

static bool check_connection(fa_connection *connection, taken bytes, fa_error *err)
{
    if (!connection->greeted) {
        return ++connection->watchdog.handshake_ticks < FA_TICKS_A_TIMEOUT ||
               fa_fail(err, FA_UNAVAILABLE, "no %s handshake within %s",
                       fa_wire_is_ready(&connection->wire) ? "HTTP/2" : "TLS", idle_limit(connection).text);
    }
    bool has_output = connection->lingering || !fa_wire_is_empty(&connection->wire);
    if (expires(&connection->watchdog.stuck_ticks, has_output && bytes.to == bytes.from)) {
        return fa_fail(err, fa_connection_role(connection)->is_server ? FA_TIMEOUT : FA_UNAVAILABLE,
                       "the peer took nothing of what was sent for %s", idle_limit(connection).text);
    }
    return connection->lingering || keep_alive(connection, bytes, err);
}

static void on_tick(evutil_socket_t fd, short what, void *context)
{
    (void)fd;
    (void)what;
    fa_connection *connection = context;
    taken bytes = {connection->watchdog.acknowledged, fa_wire_acknowledged(&connection->wire)};
    connection->watchdog.acknowledged = bytes.to;
    fa_error err;
    if (!check_connection(connection, bytes, &err)) {
        fa_connection_fail(connection, &err);
        return;
    }
    fa_call *call;
    TAILQ_FOREACH (call, &connection->calls, link) {
        check_call(call, bytes);
    }
}

static void on_alarm(evutil_socket_t fd, short what, void *context)
{
    (void)fd;
    (void)what;
    fa_connection *connection = context;
    uint64_t now = fa_now();
    connection->watchdog.alarm_at = 0;
    fa_call *call;
    TAILQ_FOREACH (call, &connection->calls, link) {
        if (call->deadline > now) {
            fa_watchdog_wake_by(connection, call->deadline);
        } else if (call->deadline) {
            fa_call_fail(call, FA_TIMEOUT, "the call's deadline of %s has passed",
                         fa_name_duration(call->deadline - call->started_at).text);
        }
    }
    fa_connection_nudge(connection);
}

void fa_watchdog_wake_by(fa_connection *connection, uint64_t time)
{
    if (connection->watchdog.alarm_at && connection->watchdog.alarm_at <= time) {
        return;
    }
    uint64_t now = fa_now();
    connection->watchdog.alarm_at = time;
    if (!fa_event_add_after(connection->watchdog.alarm, time > now ? time - now : 0)) {
        fa_connection_fail(connection, &(fa_error){FA_NO_MEMORY, "out of memory"});
    }
}

bool fa_watchdog_create(fa_connection *connection, fa_error *err)
{
    struct event_base *loop = connection->endpoint->loop;
    connection->watchdog.tick = event_new(loop, -1, EV_PERSIST, on_tick, connection);
    connection->watchdog.alarm = event_new(loop, -1, 0, on_alarm, connection);
    return (connection->watchdog.tick && connection->watchdog.alarm) || fa_fail_memory(err);
}

bool fa_watchdog_start(fa_connection *connection)
{
    uint64_t period = connection->endpoint->idle_timeout / FA_TICKS_A_TIMEOUT;
    return fa_event_add_after(connection->watchdog.tick, fa_max(period, FA_MILLISECOND));
}
