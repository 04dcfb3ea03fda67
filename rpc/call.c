#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/checked.h"
#include "core/clock.h"
#include "rpc/bounds.h"
#include "rpc/stream.h"
#include "rpc/watchdog.h"

static bool on_server(const fa_call *call)
{
    return fa_connection_role(call->connection)->is_server;
}

fa_call *fa_call_create(fa_connection *connection, fa_error *err)
{
    fa_call *call = calloc(1, sizeof *call);
    if (!call) {
        fa_fail_memory(err);
        return NULL;
    }
    call->connection = connection;
    call->started_at = fa_now();
    call->expects_input = on_server(call);
    fa_outbox_init(&call->outbox, 0);
    TAILQ_INSERT_TAIL(&connection->calls, call, link);
    connection->call_count++;
    return call;
}

void fa_call_set_method(fa_call *call, const fa_method *method)
{
    const fa_endpoint *endpoint = call->connection->endpoint;
    bool server = on_server(call);
    fa_deframer_options input = {
        .type = server ? method->request : method->response,
        .bulk_field = server ? method->request_bulk : method->response_bulk,
        .single = server && !method->streams_requests,
        .quota = endpoint->message_quota,
        .most_unpacked = endpoint->most_unpacked,
        .largest = server ? 0 : method->largest_response,
    };
    call->method = method;
    call->outbox.bulk_field = server ? method->response_bulk : method->request_bulk;
    fa_inbox_init(&call->inbox, &input, endpoint->held_quota, server ? 0 : UINT64_MAX);
}

void fa_call_set_timeout(fa_call *call, uint64_t timeout)
{
    if (fa_add(call->started_at, timeout, &call->deadline)) {
        fa_watchdog_wake_by(call->connection, call->deadline);
    } else {
        call->deadline = 0;
    }
}

void fa_call_mark_due(fa_call *call)
{
    if (!call->is_due) {
        call->is_due = true;
        TAILQ_INSERT_TAIL(&call->connection->due, call, due_link);
        fa_connection_nudge(call->connection);
    }
}

void fa_call_stop(fa_call *call, const fa_error *status)
{
    if (call->stage != FA_CALL_OVER) {
        call->stage = FA_CALL_OVER;
        call->status = *status;
        fa_call_mark_due(call);
    }
}

void fa_call_fail(fa_call *call, fa_code code, const char *format, ...)
{
    char message[sizeof call->status.message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    fa_error status;
    fa_error_set(&status, code, "%s", message);
    fa_call_stop(call, &status);
}

void fa_call_leave_stream(fa_call *call)
{
    if (call->stream_id) {
        nghttp2_session_set_stream_user_data(call->connection->session, call->stream_id, NULL);
        call->stream_id = 0;
    }
}

static void remove_from_connection(fa_call *call)
{
    fa_connection *connection = call->connection;
    TAILQ_REMOVE(&connection->calls, call, link);
    if (call->is_due) {
        TAILQ_REMOVE(&connection->due, call, due_link);
    }
    call->is_due = true; /* so that nothing in on_close can list it again */
    connection->has_served = true;
    if (--connection->call_count == 0) {
        connection->idle_since = fa_now();
        TAILQ_REMOVE(&connection->endpoint->connections, connection, link);
        TAILQ_INSERT_TAIL(&connection->endpoint->connections, connection, link);
    }
}

static void close_call(fa_call *call)
{
    static const fa_error finished = {FA_OK};
    fa_connection *connection = call->connection;
    fa_error err;
    call->stage = FA_CALL_OVER;
    if (call->writing && !fa_connection_has_failed(connection) &&
        !fa_wire_return(&connection->wire, call, &err)) {
        fa_connection_fail(connection, &err);
    }
    call->bytes_out = call->outbox.taken - (call->writing ? fa_wire_unwritten(&connection->wire, call) : 0);
    fa_call_leave_stream(call);
    remove_from_connection(call);
    fa_inbox_clear(&call->inbox);
    fa_outbox_clear(&call->outbox);
    if (call->handler) {
        call->handler->on_close(call->context, on_server(call) && call->ended ? &finished : &call->status);
    }
    free(call);
}

void fa_call_note_written(fa_call *call)
{
    if (call->writing && call->wire_end <= call->connection->wire.written) {
        call->writing = false;
        call->wrote = true;
        fa_outbox_sweep(&call->outbox);
        fa_call_mark_due(call);
    }
}

static void offer_room(fa_call *call)
{
    bool is_low = call->wrote && fa_outbox_pending(&call->outbox) <= FA_RPC_LOW_WATER;
    call->wrote = false;
    if (is_low && call->stage == FA_CALL_OPEN && call->handler && call->handler->on_writable) {
        call->handler->on_writable(call->context);
    }
}

static void resume_sending(fa_call *call)
{
    bool has_news = fa_outbox_pending(&call->outbox) > 0 || (call->ended && !on_server(call));
    if (call->deferred && call->stream_id && has_news) {
        call->deferred = false;
        if (nghttp2_session_resume_data(call->connection->session, call->stream_id) == NGHTTP2_ERR_NOMEM) {
            fa_call_fail(call, FA_NO_MEMORY, "out of memory");
        }
    }
}

void fa_call_advance(fa_call *call)
{
    fa_inbox_resume(call);
    offer_room(call);
    if (!fa_connection_has_failed(call->connection)) {
        resume_sending(call);
        fa_connection_role(call->connection)->submit(call);
    }
    if (call->stage == FA_CALL_OVER || (call->stage == FA_CALL_ANSWERED && !call->writing)) {
        close_call(call);
    }
}

static bool can_send(const fa_call *call)
{
    return call->stage == FA_CALL_OPEN && !call->ended;
}

static void after_queueing(fa_call *call, bool queued, const fa_error *err)
{
    if (queued) {
        call->bytes_out = call->outbox.queued;
        fa_call_mark_due(call);
    } else {
        fa_call_stop(call, err);
    }
}

void fa_call_send(fa_call *call, const ProtobufCMessage *message)
{
    fa_error err;
    if (can_send(call)) {
        after_queueing(call, fa_outbox_add_message(&call->outbox, message, &err), &err);
    }
}

static void send_span(fa_call *call, fa_span bulk, bool copy)
{
    fa_error err;
    if (can_send(call)) {
        call->sent_bulk = true;
        after_queueing(call, fa_outbox_add_bulk(&call->outbox, bulk, copy, &err), &err);
    }
}

void fa_call_send_bulk(fa_call *call, const void *data, uint64_t size)
{
    send_span(call, (fa_span){.data = data, .fd = -1, .size = size}, false);
}

void fa_call_send_bulk_file(fa_call *call, int fd, uint64_t offset, uint64_t size)
{
    send_span(call, (fa_span){.fd = fd, .offset = offset, .size = size}, false);
}

void fa_call_send_bulk_copy(fa_call *call, const void *data, size_t size)
{
    send_span(call, (fa_span){.data = data, .fd = -1, .size = size}, true);
}

void fa_call_allow(fa_call *call, uint64_t bulk_bytes)
{
    if (bulk_bytes > call->inbox.allowed) {
        call->inbox.allowed = bulk_bytes;
        fa_call_mark_due(call);
    }
}

void fa_call_expect_input(fa_call *call, bool expected)
{
    if (expected != call->expects_input) {
        call->expects_input = expected;
        call->input_ticks = 0;
    }
}

void fa_call_finish(fa_call *call, const fa_error *outcome)
{
    if (call->stage != FA_CALL_OPEN) {
        return;
    }
    if (outcome) {
        call->status = *outcome;
    }
    call->stage = FA_CALL_FINISHING;
    call->ended = true;
    fa_call_mark_due(call);
}

void fa_call_retire_connection(fa_call *call)
{
    fa_connection_dismiss(call->connection);
}

void fa_call_set_metadata(fa_call *call, const char *name, const char *value)
{
    call->metadata_name = name;
    call->metadata_value = value;
}

void fa_call_end(fa_call *call)
{
    if (can_send(call)) {
        call->ended = true;
        fa_call_mark_due(call);
    }
}

void fa_call_cancel(fa_call *call)
{
    if (call->stage != FA_CALL_OVER) {
        call->cancelled = true;
        fa_call_fail(call, FA_CANCELLED, "the call was cancelled");
    }
}

struct event_base *fa_call_loop(const fa_call *call)
{
    return call->connection->endpoint->loop;
}

bool fa_call_shares_connection(const fa_call *call)
{
    return call->connection->call_count > 1;
}

const char *fa_call_bearer(const fa_call *call)
{
    return call->heading.bearer;
}

bool fa_call_is_from_library(const fa_call *call)
{
    return call->heading.is_own_library;
}

unsigned fa_call_http_status(const fa_call *call)
{
    return call->heading.has_status ? 0 : call->heading.http_status;
}

const fa_certificate *fa_call_certificate(const fa_call *call)
{
    const fa_cipher *cipher = call->connection->wire.cipher;
    return cipher ? fa_cipher_certificate(cipher) : NULL;
}

const char *fa_call_peer(const fa_call *call)
{
    return call->connection->peer.text;
}

uint64_t fa_call_bytes_in(const fa_call *call)
{
    return call->inbox.consumed;
}

uint64_t fa_call_bytes_out(const fa_call *call)
{
    return call->bytes_out;
}
