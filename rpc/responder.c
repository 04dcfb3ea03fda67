#include "rpc/responder.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "core/checked.h"
#include "core/log.h"
#include "rpc/reflection.h"
#include "rpc/session.h"
#include "rpc/stream.h"
#include "rpc/watchdog.h"

enum {
    LARGEST_RESPONSE_STRUCT = 256 /* bytes, for fa_call_send_part */
};

#define BEARER "Bearer "

enum {
    HTTP_OK = 200,
    HTTP_METHOD_NOT_ALLOWED = 405,
    HTTP_UNSUPPORTED_MEDIA_TYPE = 415,
    MAX_FIELDS = 8,
};

static fa_responder *responder_of(const fa_call *call)
{
    return FA_OWNER(call->connection->endpoint, fa_responder, endpoint);
}

static bool route_among(fa_call *call, const char *path, const fa_route *routes, size_t count, void *service)
{
    for (size_t i = 0; i < count; i++) {
        if (strcmp(routes[i].method->path, path) == 0) {
            call->heading.route = &routes[i];
            call->heading.service = service;
            return true;
        }
    }
    return false;
}

/* A fault in one header waits in the call's status until all are read, since a worse one may follow. */
static void route(fa_call *call, const char *path)
{
    fa_responder *responder = responder_of(call);
    const fa_rpc_server_options *options = responder->options;
    if (route_among(call, path, fa_health_routes, FA_COUNT(fa_health_routes), &responder->health)) {
        return;
    }
    if (responder->health.stopping) {
        fa_error_set(&call->status, FA_UNAVAILABLE, "the server is stopping");
    } else if (!route_among(call, path, options->routes, options->route_count, options->service) &&
               !route_among(call, path, fa_reflection_routes, FA_COUNT(fa_reflection_routes), NULL)) {
        fa_error_set(&call->status, FA_UNSUPPORTED, "there is no method %.200s", path);
    }
}

static void on_header(fa_call *call, const char *name, const char *value)
{
    uint64_t timeout;
    if (call->heading.is_complete) {
        return;
    }
    if (strcmp(name, ":path") == 0) {
        route(call, value);
    } else if (strcmp(name, ":method") == 0) {
        call->heading.is_post = strcmp(value, "POST") == 0;
    } else if (strcmp(name, "content-type") == 0) {
        call->heading.is_grpc = fa_content_type_is_grpc(value);
    } else if (strcmp(name, "user-agent") == 0) {
        call->heading.is_own_library = strncmp(value, FA_RPC_AGENT, strlen(FA_RPC_AGENT)) == 0;
    } else if (strcmp(name, "authorization") == 0 && strncasecmp(value, BEARER, strlen(BEARER)) == 0) {
        snprintf(call->heading.bearer, sizeof call->heading.bearer, "%s", value + strlen(BEARER));
    } else if (strcmp(name, "grpc-timeout") == 0 && fa_timeout_parse(value, &timeout, &call->status)) {
        fa_call_set_timeout(call, timeout);
    } else if (strcmp(name, "grpc-encoding") == 0 && strcmp(value, "identity") != 0) {
        fa_error_set(&call->status, FA_UNSUPPORTED,
                     "the encoding '%.40s' is not supported: turn compression off", value);
    }
}

static bool is_admitted(const fa_call *call, fa_error *err)
{
    const fa_responder *responder = responder_of(call);
    const fa_rpc_server_options *options = responder->options;
    return !options->admit || call->heading.service == &responder->health ||
           options->admit(options->service, call, call->method->path, err);
}

void fa_responder_review(fa_responder *responder)
{
    fa_connection *connection;
    fa_call *call;
    fa_error err;
    TAILQ_FOREACH (connection, &responder->endpoint.connections, link) {
        TAILQ_FOREACH (call, &connection->calls, link) {
            if (call->handler && call->stage <= FA_CALL_FINISHING && !is_admitted(call, &err)) {
                fa_call_stop(call, &err);
            }
        }
    }
}

const fa_route *fa_call_route(const fa_call *call)
{
    return call->heading.route;
}

void fa_call_send_part(fa_call *call, unsigned field, const ProtobufCMessage *part)
{
    const ProtobufCMessageDescriptor *type = call->method->response;
    const ProtobufCFieldDescriptor *member = protobuf_c_message_descriptor_get_field(type, field);
    _Alignas(ProtobufCMessage) char response[LARGEST_RESPONSE_STRUCT];
    assert(member->descriptor == part->descriptor && type->sizeof_message <= sizeof response);
    protobuf_c_message_init(type, response);
    memcpy(response + member->quantifier_offset, &field, sizeof field);
    memcpy(response + member->offset, &part, sizeof(void *));
    fa_call_send(call, (const ProtobufCMessage *)response);
}

static void open_call(fa_call *call, const fa_route *route)
{
    fa_error err;
    fa_call_set_method(call, route->method);
    call->context = is_admitted(call, &err) ? route->open(call->heading.service, call, &err) : NULL;
    if (call->context) {
        call->handler = route->handler;
    } else {
        fa_call_stop(call, &err);
    }
}

static void on_headers_end(fa_call *call)
{
    fa_heading *heading = &call->heading;
    if (heading->is_complete) {
        return;
    }
    heading->is_complete = true;
    fa_error refusal;
    if (!fa_wire_check_peer(&call->connection->wire, &refusal)) {
        fa_log_limited(FA_LOG_WARNING, "%s: %s", fa_call_peer(call), refusal.message);
        fa_call_stop(call, &refusal);
    } else if (!heading->is_post) {
        heading->http_status = HTTP_METHOD_NOT_ALLOWED;
        fa_call_fail(call, FA_MALFORMED, "this is a gRPC port, which takes only POST");
    } else if (!heading->is_grpc) {
        heading->http_status = HTTP_UNSUPPORTED_MEDIA_TYPE;
        fa_call_fail(call, FA_MALFORMED, "this is a gRPC port, which takes only application/grpc");
    } else if (call->status.code != FA_OK) {
        fa_call_fail(call, call->status.code, "%s", call->status.message);
    } else {
        open_call(call, heading->route);
    }
}

static void on_reset(fa_call *call, uint32_t error)
{
    if (error == NGHTTP2_CANCEL || error == NGHTTP2_NO_ERROR) {
        fa_call_fail(call, FA_CANCELLED, "the client cancelled the call");
    } else {
        fa_call_fail(call, FA_MALFORMED, "the stream was reset: %s", nghttp2_http2_strerror(error));
    }
}

static size_t opening_fields(nghttp2_nv *fields, unsigned http_status)
{
    size_t count = 0;
    if (http_status == HTTP_METHOD_NOT_ALLOWED) {
        fields[count++] = fa_header(":status", "405");
        fields[count++] = fa_header("allow", "POST");
    } else {
        fields[count++] = fa_header(":status", http_status == HTTP_UNSUPPORTED_MEDIA_TYPE ? "415" : "200");
    }
    fields[count++] = fa_header("content-type", "application/grpc");
    fields[count++] = fa_header("grpc-accept-encoding", "identity");
    return count;
}

static int submit_headers(fa_call *call)
{
    nghttp2_nv fields[MAX_FIELDS];
    nghttp2_data_provider body = fa_session_body();
    call->headers_submitted = true;
    return nghttp2_submit_response(call->connection->session, call->stream_id, fields,
                                   opening_fields(fields, HTTP_OK), &body);
}

/* With nothing sent before it, the status goes in the only header block. */
static int submit_status(fa_call *call)
{
    nghttp2_nv fields[MAX_FIELDS];
    size_t count = call->headers_submitted ? 0 : opening_fields(fields, call->heading.http_status);
    char number[12];
    char message[3 * sizeof call->status.message];
    snprintf(number, sizeof number, "%u", fa_status_from_code(call->status.code));
    fields[count++] = fa_header("grpc-status", number);
    if (call->status.code != FA_OK) {
        fa_percent_encode(call->status.message, message, sizeof message);
        fields[count++] = fa_header("grpc-message", message);
        fields[count++] = fa_header("fedagg-reason", fa_code_name(call->status.code));
    }
    nghttp2_session *session = call->connection->session;
    return call->headers_submitted ? nghttp2_submit_trailer(session, call->stream_id, fields, count)
                                   : nghttp2_submit_response(session, call->stream_id, fields, count, NULL);
}

static void submit(fa_call *call)
{
    fa_connection *connection = call->connection;
    bool has_output = fa_outbox_pending(&call->outbox) > 0;
    if (!call->stream_id) {
        return;
    }
    if (call->cancelled) {
        fa_session_check(connection, nghttp2_submit_rst_stream(connection->session, NGHTTP2_FLAG_NONE,
                                                               call->stream_id, NGHTTP2_CANCEL));
    } else if (call->stage == FA_CALL_OVER) {
        fa_session_check(connection, submit_status(call));
    } else if (call->stage == FA_CALL_FINISHING && !has_output) {
        fa_session_check(connection, submit_status(call));
        fa_call_leave_stream(call);
        call->stage = FA_CALL_ANSWERED;
    } else if (has_output && !call->headers_submitted) {
        fa_session_check(connection, submit_headers(call));
    }
}

/* Keepalive is slow here: a client that is training may not run its transport at all. */
const fa_endpoint_role fa_responder_role = {
    .is_server = true,
    .ticks_to_ping = 4 * FA_TICKS_A_TIMEOUT,
    .ticks_to_answer = 4 * FA_TICKS_A_TIMEOUT,
    .on_header = on_header,
    .on_headers_end = on_headers_end,
    .on_stream_end = fa_inbox_end,
    .on_reset = on_reset,
    .submit = submit,
};
