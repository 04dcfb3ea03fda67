#include "rpc/requester.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/clock.h"
#include "rpc/session.h"
#include "rpc/stream.h"
#include "rpc/watchdog.h"

enum {
    HTTP_OK = 200,
    ALWAYS_SENT = 7, /* of a request's fields */
};

static void on_header(fa_call *call, const char *name, const char *value)
{
    fa_heading *heading = &call->heading;
    if (strcmp(name, ":status") == 0) {
        heading->http_status = (unsigned)strtoul(value, NULL, 10);
    } else if (strcmp(name, "content-type") == 0) {
        heading->is_grpc = fa_content_type_is_grpc(value);
    } else if (strcmp(name, "grpc-status") == 0) {
        heading->has_status = true;
        heading->status = fa_status_parse(value);
    } else if (strcmp(name, "grpc-message") == 0) {
        fa_percent_decode(value, call->status.message, sizeof call->status.message);
    } else if (strcmp(name, "fedagg-reason") == 0) {
        heading->reason = fa_code_from_name(value, FA_OK);
    }
}

static void on_headers_end(fa_call *call)
{
    fa_heading *heading = &call->heading;
    if (heading->is_complete || heading->http_status < HTTP_OK) {
        return;
    }
    heading->is_complete = true;
    if (!heading->has_status && (heading->http_status != HTTP_OK || !heading->is_grpc)) {
        fa_call_fail(call, FA_UNAVAILABLE, "%s did not answer as a gRPC server: HTTP status %u",
                     fa_call_peer(call), heading->http_status);
    }
}

static void on_stream_end(fa_call *call)
{
    const fa_heading *heading = &call->heading;
    if (!heading->has_status) {
        fa_call_fail(call, FA_MALFORMED, "%s ended the call with no status", fa_call_peer(call));
    } else if (heading->status == FA_GRPC_OK) {
        fa_inbox_end(call);
        fa_call_stop(call, &(fa_error){FA_OK});
    } else {
        fa_code code = heading->reason != FA_OK ? heading->reason : fa_status_to_code(heading->status);
        if (call->status.message[0]) {
            fa_call_fail(call, code, "%s", call->status.message);
        } else {
            fa_call_fail(call, code, "%s ended the call with gRPC status %u", fa_call_peer(call),
                         heading->status);
        }
    }
}

static void on_reset(fa_call *call, uint32_t error)
{
    if (error == NGHTTP2_CANCEL) {
        fa_call_fail(call, FA_CANCELLED, "%s cancelled the call", fa_call_peer(call));
    } else if (error == NGHTTP2_REFUSED_STREAM) {
        fa_call_fail(call, FA_UNAVAILABLE, "%s did not take the call: it is busy or stopping",
                     fa_call_peer(call));
    } else {
        fa_call_fail(call, FA_UNAVAILABLE, "%s: the stream was reset: %s", fa_call_peer(call),
                     nghttp2_http2_strerror(error));
    }
}

static void submit_request(fa_call *call)
{
    uint64_t now = fa_now();
    fa_timeout_text timeout = fa_timeout_format(call->deadline > now ? call->deadline - now : 1);
    char authorization[sizeof "Bearer " + FA_RPC_MAX_BEARER];
    snprintf(authorization, sizeof authorization, "Bearer %s", call->heading.bearer);
    nghttp2_nv fields[ALWAYS_SENT + 3] = {
        fa_header(":method", "POST"),
        fa_header(":scheme", call->connection->endpoint->tls ? "https" : "http"),
        fa_header(":path", call->method->path),
        fa_header(":authority", fa_call_peer(call)),
        fa_header("te", "trailers"),
        fa_header("content-type", "application/grpc"),
        fa_header("user-agent", FA_RPC_AGENT FA_VERSION),
    };
    size_t count = ALWAYS_SENT;
    if (call->deadline) {
        fields[count++] = fa_header("grpc-timeout", timeout.text);
    }
    if (*call->heading.bearer) {
        fields[count++] = fa_header("authorization", authorization);
    }
    if (call->metadata_name) {
        fields[count++] = fa_header(call->metadata_name, call->metadata_value);
    }
    nghttp2_data_provider body = fa_session_body();
    int32_t stream_id = nghttp2_submit_request(call->connection->session, NULL, fields, count, &body, call);
    call->headers_submitted = true;
    if (stream_id > 0) {
        call->stream_id = stream_id;
    } else {
        fa_call_fail(call, stream_id == NGHTTP2_ERR_NOMEM ? FA_NO_MEMORY : FA_UNAVAILABLE,
                     "cannot start a call to %s: %s", fa_call_peer(call), nghttp2_strerror(stream_id));
    }
}

static void submit(fa_call *call)
{
    fa_connection *connection = call->connection;
    if (call->stage == FA_CALL_OPEN && !call->headers_submitted && connection->wire.fd >= 0) {
        submit_request(call);
    } else if (call->stage == FA_CALL_OVER && call->stream_id) {
        fa_session_check(connection, nghttp2_submit_rst_stream(connection->session, NGHTTP2_FLAG_NONE,
                                                               call->stream_id, NGHTTP2_CANCEL));
    }
}

const fa_endpoint_role fa_requester_role = {
    .ticks_to_ping = FA_TICKS_A_TIMEOUT / 2,
    .ticks_to_answer = FA_TICKS_A_TIMEOUT,
    .on_header = on_header,
    .on_headers_end = on_headers_end,
    .on_stream_end = on_stream_end,
    .on_reset = on_reset,
    .submit = submit,
};
