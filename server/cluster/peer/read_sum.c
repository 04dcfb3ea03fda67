/* ReadSum: waits for a partial sum to be exported, and sends it from where it lies.
 *
 * Each stretch is hashed just before it is sent. That keeps the loop's turns short, and the system finds the
 * bytes in the cache when it copies them. */
#include "core/checked.h"
#include "rpc/aggregator.h"
#include "server/aggregate/fold/merge.h"
#include "server/cluster/peer/call.h"
#include "server/cluster/peer/service.h"

#define HEARTBEAT_INTERVAL (200 * FA_MILLISECOND)

enum {
    STRETCH_BYTES = 512 << 10,
    SECTIONS_AT_ONCE = 64,
};

typedef struct {
    fa_exchange exchange;
    fa_peer_export *export;
    fa_sum_label label;

    const fa_aggregate *sum; /* Once this is set, the call is one of the export's readers. */
    fa_hasher *hasher;
    size_t next_section;
    fa_section rest; /* of the section being sent */
} sum_call;

static void send_heartbeat(const sum_call *self)
{
    Fedagg__V1__Heartbeat heartbeat = FEDAGG__V1__HEARTBEAT__INIT;
    Fedagg__Cluster__SumResponse response = FEDAGG__CLUSTER__SUM_RESPONSE__INIT;
    response.part_case = FEDAGG__CLUSTER__SUM_RESPONSE__PART_HEARTBEAT;
    response.heartbeat = &heartbeat;
    fa_call_send(self->exchange.call, &response.base);
}

static void send_header(const sum_call *self)
{
    fa_digest signature = fa_merge_signature(self->sum->schema);
    fa_digest replica = self->label.replica;
    Fedagg__Cluster__SumHeader header = FEDAGG__CLUSTER__SUM_HEADER__INIT;
    header.updates = self->label.updates;
    header.clipped = self->label.clipped;
    header.model = fa_digest_as_bytes(&signature);
    header.replica = fa_digest_as_bytes(&replica);
    Fedagg__Cluster__SumResponse response = FEDAGG__CLUSTER__SUM_RESPONSE__INIT;
    response.part_case = FEDAGG__CLUSTER__SUM_RESPONSE__PART_HEADER;
    response.header = &header;
    fa_call_send(self->exchange.call, &response.base);
}

static void send_digest(const sum_call *self)
{
    fa_digest digest = fa_hasher_digest(self->hasher);
    Fedagg__Cluster__SumResponse response = FEDAGG__CLUSTER__SUM_RESPONSE__INIT;
    response.part_case = FEDAGG__CLUSTER__SUM_RESPONSE__PART_DIGEST;
    response.digest = fa_digest_as_bytes(&digest);
    fa_call_send(self->exchange.call, &response.base);
}

static void await_sum(sum_call *self)
{
    fa_exchange *exchange = &self->exchange;
    fa_peer_export *export = self->export;
    fa_monitor_enter(&export->monitor);
    if (export->sum && export->label.round == self->label.round &&
        export->label.discards == self->label.discards) {
        self->sum = export->sum;
        self->label = export->label;
        export->readers++;
    }
    fa_monitor_leave(&export->monitor);
    uint64_t now = fa_now();
    if (self->sum) {
        fa_exchange_phase(exchange, "Send");
        send_header(self);
    } else if (now >= exchange->heartbeat_at) {
        exchange->heartbeat_at = now + HEARTBEAT_INTERVAL;
        send_heartbeat(self);
    }
    fa_exchange_wait(exchange, &self->export->changed,
                     self->sum ? 0 : exchange->heartbeat_at - now + FA_MILLISECOND);
}

/* Returns whether anything is left to send. */
static bool seek_unsent(sum_call *self)
{
    while (self->rest.size == 0 && self->next_section < fa_aggregate_section_count(self->sum)) {
        self->rest = fa_aggregate_section(self->sum, self->next_section++);
    }
    return self->rest.size > 0;
}

static void send_stretch(sum_call *self)
{
    size_t room = STRETCH_BYTES;
    for (size_t i = 0; i < SECTIONS_AT_ONCE && room > 0 && seek_unsent(self); i++) {
        size_t size = fa_min(self->rest.size, room);
        fa_hasher_add(self->hasher, self->rest.data, size);
        fa_call_send_bulk(self->exchange.call, self->rest.data, size);
        self->rest = (fa_section){self->rest.data + size, self->rest.size - size};
        room -= size;
    }
    self->exchange.writable = false;
    if (!seek_unsent(self)) {
        send_digest(self);
        fa_exchange_finish(&self->exchange, NULL);
    }
}

/* A status would wait behind the sum's bytes, for as long as the caller liked. So the call is cancelled, even
 * if it has been finished. */
static void cancel_if_withdrawn(fa_exchange *exchange)
{
    const sum_call *self = (sum_call *)exchange;
    if (self->sum && exchange->call && !self->export->sum) {
        exchange->over = true;
        exchange->outcome = FA_CANCELLED;
        fa_call_cancel(exchange->call);
    }
}

static void advance(fa_exchange *exchange)
{
    sum_call *self = (sum_call *)exchange;
    cancel_if_withdrawn(exchange);
    if (exchange->over || fa_exchange_stop_if_asked(exchange)) {
        return;
    }
    if (!self->sum) {
        await_sum(self);
    }
    if (self->sum && self->exchange.writable) {
        send_stretch(self);
    }
}

static bool read_request(fa_exchange *exchange, const ProtobufCMessage *message, fa_error *err)
{
    sum_call *self = (sum_call *)exchange;
    const Fedagg__Cluster__SumRequest *request = (const Fedagg__Cluster__SumRequest *)message;
    self->export = self->exchange.service->route_context;
    self->label = (fa_sum_label){request->round, request->discards};
    self->exchange.writable = true;
    self->hasher = fa_peer_require_run(exchange, err) ? fa_hasher_create(err) : NULL;
    return self->hasher != NULL;
}

static void destroy(fa_exchange *exchange)
{
    const sum_call *self = (sum_call *)exchange;
    fa_hasher_free(self->hasher);
    if (self->sum) {
        fa_monitor_enter(&self->export->monitor);
        self->export->readers--;
        fa_monitor_leave_changed(&self->export->monitor);
    }
}

static const fa_exchange_type type = {.name = "ReadSum",
                                      .first_phase = "Await",
                                      .size = sizeof(sum_call),
                                      .read = read_request,
                                      .advance = advance,
                                      .wind_down = cancel_if_withdrawn,
                                      .destroy = destroy,
                                      .streams = true};
const fa_route fa_route_read_sum = FA_EXCHANGE_ROUTE(fa_method_read_sum, type);
