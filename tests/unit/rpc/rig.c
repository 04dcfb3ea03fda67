#include "tests/unit/rpc/rig.h"

#include <event2/thread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/fs.h"
#include "tests/unit/unit.h"

enum {
    PERIOD = 65521 /* a prime, so that no slip by a frame or a chunk goes unseen */
};

static const uint64_t patience = 30 * FA_SECOND;
static uint8_t pattern[PERIOD];

static void fill_pattern(void)
{
    uint32_t state = 1;
    for (size_t i = 0; i < PERIOD; i++) {
        state = state * 1664525 + 1013904223;
        pattern[i] = (uint8_t)(state >> 24);
    }
}

int rig_set_up(void **state)
{
    static bool ready;
    if (!ready) {
        ready = true;
        fill_pattern();
        evthread_use_pthreads();
    }
    test_rig *self = calloc(1, sizeof *self);
    assert_non_null(self);
    self->payload_fd = memfd_create("payload", 0);
    fa_error err;
    for (size_t at = 0; at < PAYLOAD_SIZE; at += PERIOD) {
        assert_true(fa_fs_write(self->payload_fd, pattern, fa_min(PERIOD, PAYLOAD_SIZE - at), at, &err));
    }
    self->payload = mmap(NULL, PAYLOAD_SIZE, PROT_READ, MAP_SHARED, self->payload_fd, 0);
    self->loop = event_base_new();
    signal(SIGPIPE, SIG_IGN);
    *state = self;
    return 0;
}

int rig_set_up_tls(void **state)
{
    rig_set_up(state);
    test_rig *self = *state;
    fa_error err;
    self->ca = mint(NULL, "CA", NULL, 1);
    minted server = mint(&self->ca, "server", "IP:127.0.0.1", 1);
    self->server_tls =
        fa_tls_create_server(&(fa_tls_options){server.certificate, server.key, self->ca.certificate}, &err);
    self->client_tls = fa_tls_create_client(&(fa_tls_options){.ca = self->ca.certificate}, &err);
    return self->server_tls && self->client_tls ? 0 : -1;
}

int rig_tear_down(void **state)
{
    test_rig *self = *state;
    fa_channel_free(self->channel);
    fa_rpc_server_free(self->server);
    fa_tls_free(self->server_tls);
    fa_tls_free(self->client_tls);
    bool all_closed = self->opened == self->closed;
    event_base_free(self->loop);
    munmap(self->payload, PAYLOAD_SIZE);
    close(self->payload_fd);
    free(self);
    return all_closed ? 0 : -1;
}

void rig_connect(test_rig *rig, const char *address, uint64_t idle_timeout)
{
    fa_error err;
    fa_channel_free(rig->channel);
    rig->channel = fa_channel_create(
        rig->loop, &(fa_channel_options){address, idle_timeout, .tls = rig->client_tls}, &err);
    assert_non_null(rig->channel);
}

void rig_serve(test_rig *rig, fa_rpc_server_options options)
{
    options.listen = options.listen ? options.listen : "127.0.0.1:0";
    options.loops = options.loops ? options.loops : 2;
    options.routes = rig_routes;
    options.route_count = FA_COUNT(rig_routes);
    options.service = rig;
    options.tls = rig->server_tls;
    fa_error err;
    rig->server = fa_rpc_server_create(&options, &err);
    assert_non_null(rig->server);
    assert_true(fa_rpc_server_start(rig->server, &err));
    if (!rig->channel) {
        rig_connect(rig, fa_rpc_server_address(rig->server), 0);
    }
}

void rig_note_bulk(record *seen, const uint8_t *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        size_t phase = (seen->bulk + done) % PERIOD;
        size_t run = fa_min(size - done, PERIOD - phase);
        if (memcmp(data + done, pattern + phase, run) != 0) {
            seen->wrong_bytes = true;
        }
        done += run;
    }
    seen->bulk += size;
}

void rig_note_close(record *seen, const fa_call *call, const fa_error *outcome)
{
    seen->bytes_in = fa_call_bytes_in(call);
    seen->bytes_out = fa_call_bytes_out(call);
    seen->outcome = *outcome;
    seen->closed = true;
}

static void on_message(void *context, const ProtobufCMessage *message)
{
    (void)message;
    ((record *)context)->messages++;
}

static void on_bulk(void *context, const uint8_t *data, size_t size)
{
    record *seen = context;
    rig_note_bulk(seen, data, size);
    if (seen->cancel_after && seen->bulk >= seen->cancel_after) {
        fa_call_cancel(seen->call);
    }
}

static void on_close(void *context, const fa_error *outcome)
{
    record *seen = context;
    rig_note_close(seen, seen->call, outcome);
}

fa_call *rig_start_on(fa_channel *channel, const fa_method *method, record *seen, uint64_t timeout)
{
    static const fa_call_handler handler = {
        .on_message = on_message, .on_bulk = on_bulk, .on_close = on_close};
    fa_error err;
    *seen = (record){.call = fa_channel_call(channel, method, &handler, seen, timeout, &err)};
    assert_non_null(seen->call);
    if (method->streams_requests) {
        Fedagg__V1__PushHeader header = FEDAGG__V1__PUSH_HEADER__INIT;
        Fedagg__V1__PushRequest request = FEDAGG__V1__PUSH_REQUEST__INIT;
        request.part_case = FEDAGG__V1__PUSH_REQUEST__PART_HEADER;
        request.header = &header;
        fa_call_send(seen->call, &request.base);
    } else {
        Fedagg__V1__StatusRequest empty = FEDAGG__V1__STATUS_REQUEST__INIT;
        fa_call_send(seen->call, &empty.base);
        fa_call_end(seen->call);
    }
    return seen->call;
}

fa_call *rig_start(test_rig *rig, const fa_method *method, record *seen, uint64_t timeout)
{
    return rig_start_on(rig->channel, method, seen, timeout);
}

fa_code rig_get_status(test_rig *rig, record *seen)
{
    rig_start(rig, &fa_method_status, seen, 0);
    rig_await(rig, &seen->closed);
    return seen->outcome.code;
}

void rig_send_bulk(const test_rig *rig, fa_call *call, bulk_source source, uint64_t offset, uint64_t size)
{
    if (source == FROM_FILE) {
        fa_call_send_bulk_file(call, rig->payload_fd, offset, size);
    } else if (source == FROM_COPY) {
        fa_call_send_bulk_copy(call, rig->payload + offset, size);
    } else {
        fa_call_send_bulk(call, rig->payload + offset, size);
    }
}

void rig_run_for(test_rig *rig, uint64_t duration)
{
    struct timeval delay = fa_timeval(duration);
    event_base_loopexit(rig->loop, &delay);
    event_base_loop(rig->loop, EVLOOP_NO_EXIT_ON_EMPTY);
}

void rig_await(test_rig *rig, const _Atomic bool *flag)
{
    for (uint64_t start = fa_now(); !*flag; rig_run_for(rig, FA_MILLISECOND)) {
        assert_true(fa_now() - start < patience);
    }
}

void rig_await_count(test_rig *rig, const _Atomic uint64_t *count, uint64_t least)
{
    for (uint64_t start = fa_now(); *count < least; rig_run_for(rig, FA_MILLISECOND)) {
        assert_true(fa_now() - start < patience);
    }
}

void rig_await_asleep(const _Atomic bool *flag)
{
    for (uint64_t start = fa_now(); !*flag; usleep(1000)) {
        assert_true(fa_now() - start < patience);
    }
}
