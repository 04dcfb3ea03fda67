/* Connections with no call go first. If that is not enough, so do those whose calls only wait for news:
 * otherwise the clients that wait for a round to close could keep out the very ones that would close it. Last
 * go those whose transfers barely move. Every connection gets a moment first, or a crowd would throw itself
 * out before anyone was served. */
#include "rpc/shed.h"

#include "core/clock.h"
#include "rpc/bounds.h"
#include "rpc/stream.h"

static const uint64_t time_for_first_call = FA_SECOND;
static const uint64_t time_for_next_call = 100 * FA_MILLISECOND;
static const uint64_t time_for_waiting = 2 * FA_SECOND;

static bool is_idle(const fa_connection *connection, uint64_t now)
{
    uint64_t patience = connection->has_served ? time_for_next_call : time_for_first_call;
    return connection->call_count == 0 && connection->idle_since + patience <= now;
}

static bool is_waiting(const fa_call *call, uint64_t now)
{
    return call->stage == FA_CALL_OPEN && call->inbox.drained && !call->method->streams_requests &&
           !call->sent_bulk && fa_outbox_pending(&call->outbox) == 0 &&
           call->started_at + time_for_waiting <= now;
}

static bool is_waiting_or_crawling(const fa_call *call, uint64_t now)
{
    uint64_t age = now - call->started_at;
    uint64_t moved = call->inbox.consumed + call->outbox.taken;
    bool is_peers_turn = (call->expects_input && !call->inbox.ended && !fa_inbox_is_holding(&call->inbox)) ||
                         fa_outbox_pending(&call->outbox) > 0;
    return is_waiting(call, now) || (is_peers_turn && age >= call->connection->endpoint->idle_timeout &&
                                     (double)moved < fa_seconds(age) * FA_RPC_CRAWL);
}

static bool has_only(const fa_connection *connection, bool (*is_so)(const fa_call *, uint64_t), uint64_t now)
{
    const fa_call *call;
    TAILQ_FOREACH (call, &connection->calls, link) {
        if (!is_so(call, now)) {
            return false;
        }
    }
    return connection->call_count > 0;
}

static bool is_only_waiting(const fa_connection *connection, uint64_t now)
{
    return has_only(connection, is_waiting, now);
}

static bool is_barely_moving(const fa_connection *connection, uint64_t now)
{
    return has_only(connection, is_waiting_or_crawling, now);
}

static size_t shed_where(fa_endpoint *endpoint, size_t count, bool (*can_go)(const fa_connection *, uint64_t))
{
    static const fa_error full = {FA_BUSY,
                                  "the server is full, and others need the connection: try again shortly"};
    uint64_t now = fa_now();
    size_t closed = 0;
    fa_connection *next = TAILQ_FIRST(&endpoint->connections);
    while (next && closed < count) {
        fa_connection *connection = next;
        next = TAILQ_NEXT(connection, link);
        if (can_go(connection, now) && fa_wire_acknowledged(&connection->wire) == connection->wire.queued) {
            fa_connection_close(connection, &full);
            closed++;
        }
    }
    return closed;
}

void fa_shed(fa_endpoint *endpoint, size_t count)
{
    count -= shed_where(endpoint, count, is_idle);
    count -= shed_where(endpoint, count, is_only_waiting);
    shed_where(endpoint, count, is_barely_moving);
}
