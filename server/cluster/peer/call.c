/* Silence is counted in ticks and not read from a clock, so a caller that was itself held up does not blame
 * its peer. */
#include "server/cluster/peer/call.h"

#include "core/clock.h"
#include "core/names.h"
#include "rpc/channel.h"
#include "rpc/event.h"

#define TICK (100 * FA_MILLISECOND)
#define SERVICE "/fedagg.cluster.Peer/"

const fa_method fa_method_ping = {
    .path = SERVICE "Ping",
    .request = &fedagg__cluster__ping_request__descriptor,
    .response = &fedagg__cluster__ping_response__descriptor,
};

const fa_method fa_method_read_sum = {
    .path = SERVICE "ReadSum",
    .request = &fedagg__cluster__sum_request__descriptor,
    .response = &fedagg__cluster__sum_response__descriptor,
    .response_bulk = FEDAGG__CLUSTER__SUM_RESPONSE__PART_CHUNK,
};

const fa_method fa_method_read_file = {
    .path = SERVICE "ReadFile",
    .request = &fedagg__cluster__file_request__descriptor,
    .response = &fedagg__cluster__file_response__descriptor,
    .response_bulk = FEDAGG__CLUSTER__FILE_RESPONSE__PART_CHUNK,
};

typedef struct {
    const fa_peer *peer;
    const fa_peer_reader *reader;
    struct event_base *loop;
    fa_call *call; /* NULL once it has closed */
    uint64_t silence;
    bool abandoned;
    fa_error outcome;
} peer_call;

static void abandon(peer_call *self, const fa_error *why)
{
    self->abandoned = true;
    self->outcome = *why;
    fa_call_cancel(self->call);
    event_base_loopbreak(self->loop);
}

static void on_message(void *context, const ProtobufCMessage *message)
{
    peer_call *self = context;
    const fa_peer_reader *reader = self->reader;
    fa_error err;
    self->silence = 0;
    if (reader->read_message && !reader->read_message(reader->context, message, &err)) {
        abandon(self, &err);
    }
}

static void on_bulk(void *context, const uint8_t *data, size_t size)
{
    peer_call *self = context;
    fa_error err;
    self->silence = 0;
    if (!self->reader->read_bulk(self->reader->context, data, size, &err)) {
        abandon(self, &err);
    }
}

static void on_close(void *context, const fa_error *outcome)
{
    peer_call *self = context;
    if (!self->abandoned) {
        self->outcome = *outcome;
        /* FA_CANCELLED is kept for a call that is no longer wanted here. */
        self->outcome.code = outcome->code == FA_CANCELLED ? FA_UNAVAILABLE : outcome->code;
    }
    self->call = NULL;
    event_base_loopbreak(self->loop);
}

static void on_tick(evutil_socket_t unused, short what, void *context)
{
    (void)unused, (void)what;
    peer_call *self = context;
    const fa_peer *peer = self->peer;
    if (peer->is_wanted && !peer->is_wanted(peer->context)) {
        abandon(self, &(fa_error){FA_CANCELLED, "the call is no longer wanted"});
    } else if (self->silence >= peer->patience) {
        fa_error why;
        fa_error_set(&why, FA_UNAVAILABLE, "nothing came for %s", fa_name_duration(peer->patience).text);
        abandon(self, &why);
    }
    self->silence += TICK;
}

static bool run_call(peer_call *self, fa_tls *tls, const fa_method *method, const ProtobufCMessage *request,
                     fa_error *err)
{
    static const fa_call_handler handler = {
        .on_message = on_message, .on_bulk = on_bulk, .on_close = on_close};
    const fa_peer *peer = self->peer;
    fa_channel_options options = {peer->address, peer->patience, peer->secret, tls, .direct = true};
    fa_channel *channel = fa_channel_create(self->loop, &options, err);
    self->call = channel ? fa_channel_call(channel, method, &handler, self, 0, err) : NULL;
    if (self->call) {
        fa_call_send(self->call, request);
        fa_call_end(self->call);
        event_base_dispatch(self->loop);
    } else {
        self->outcome = *err;
    }
    fa_channel_free(channel);
    return self->outcome.code == FA_OK || fa_fail(err, self->outcome.code, "%s", self->outcome.message);
}

bool fa_peer_call(const fa_peer *peer, const fa_method *method, const ProtobufCMessage *request,
                  const fa_peer_reader *reader, fa_error *err)
{
    fa_tls *tls = peer->has_certificate ? fa_tls_create_pinned(peer->certificate, err) : NULL;
    if (peer->has_certificate && !tls) {
        return false;
    }
    peer_call self = {peer, reader, event_base_new()};
    struct event *tick = self.loop ? event_new(self.loop, -1, EV_PERSIST, on_tick, &self) : NULL;
    bool ok = ((tick && fa_event_add_after(tick, TICK)) || fa_fail_memory(err)) &&
              run_call(&self, tls, method, request, err);
    fa_event_free(tick);
    fa_event_base_free(self.loop);
    fa_tls_free(tls);
    return ok;
}

bool fa_peer_fail_out_of_place(fa_error *err)
{
    return fa_fail(err, FA_MALFORMED, "a message is missing, empty or out of place");
}

bool fa_peer_ping(const fa_peer *peer, fa_error *err)
{
    Fedagg__Cluster__PingRequest request = FEDAGG__CLUSTER__PING_REQUEST__INIT;
    return fa_peer_call(peer, &fa_method_ping, &request.base, &(fa_peer_reader){0}, err) ||
           fa_fail_within(err, "the replica at %s", peer->address);
}
