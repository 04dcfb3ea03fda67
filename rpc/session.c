#include "rpc/session.h"

#include <string.h>

#include "core/checked.h"
#include "rpc/bounds.h"
#include "rpc/stream.h"

enum {
    FRAME_HEADER = 9,
    SMALL_FRAME = 16 << 10, /* what every peer accepts */
    LARGE_FRAME = 256 << 10,
    HEADER_OVERHEAD = 32,        /* what HTTP/2 adds for each field when it sizes a list */
    CONNECTION_WINDOW = 1 << 30, /* streams' windows do the pacing */
};

static const char answer_to_http1[] = "HTTP/1.1 505 HTTP Version Not Supported\r\n"
                                      "Content-Type: text/plain\r\n"
                                      "Connection: close\r\n"
                                      "\r\n"
                                      "This is fedagg's gRPC port, which speaks only HTTP/2.\n"
                                      "The status page and metrics are on its HTTP port (--http).\n";

static fa_call *call_of(nghttp2_session *session, int32_t stream_id)
{
    return nghttp2_session_get_stream_user_data(session, stream_id);
}

static fa_call *open_call_of(nghttp2_session *session, int32_t stream_id)
{
    fa_call *call = call_of(session, stream_id);
    return call && call->stage == FA_CALL_OPEN ? call : NULL;
}

/* ---- Receiving */

/* Large frames are meant for DATA, but nghttp2 would buffer a GOAWAY of any size that is allowed. */
static int on_begin_frame(nghttp2_session *session, const nghttp2_frame_hd *frame, void *context)
{
    (void)session;
    (void)context;
    return frame->type == NGHTTP2_GOAWAY && frame->length > SMALL_FRAME ? NGHTTP2_ERR_CALLBACK_FAILURE : 0;
}

static int on_begin_headers(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    fa_connection *connection = context;
    int32_t stream_id = frame->hd.stream_id;
    if (frame->hd.type != NGHTTP2_HEADERS || frame->headers.cat != NGHTTP2_HCAT_REQUEST) {
        return 0;
    }
    /* A stream that was reset no longer counts for nghttp2, but its call lives until the next flush. */
    fa_error err;
    fa_call *call = connection->call_count < 2 * FA_RPC_MAX_STREAMS ? fa_call_create(connection, &err) : NULL;
    if (!call) {
        fa_session_check(connection, nghttp2_submit_rst_stream(session, NGHTTP2_FLAG_NONE, stream_id,
                                                               NGHTTP2_REFUSED_STREAM));
        return 0;
    }
    call->stream_id = stream_id;
    nghttp2_session_set_stream_user_data(session, stream_id, call);
    return 0;
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_size, const uint8_t *value, size_t value_size, uint8_t flags, void *context)
{
    (void)flags;
    fa_call *call = open_call_of(session, frame->hd.stream_id);
    if (!call) {
        return 0;
    }
    call->heading.size += name_size + value_size + HEADER_OVERHEAD;
    if (call->heading.size > FA_RPC_MAX_HEADERS) {
        fa_call_fail(call, FA_LIMIT_EXCEEDED, "the headers are over the limit of %d bytes",
                     FA_RPC_MAX_HEADERS);
    } else {
        fa_connection_role(context)->on_header(call, (const char *)name, (const char *)value);
    }
    return 0;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t stream_id, const uint8_t *data,
                   size_t size, void *context)
{
    (void)flags;
    fa_session_check(context, nghttp2_session_consume_connection(session, size));
    fa_call *call = open_call_of(session, stream_id);
    if (call && call->heading.is_complete) {
        fa_inbox_receive(call, data, size);
    }
    return 0;
}

static void on_settings(fa_connection *connection, bool is_acknowledgement)
{
    connection->greeted = true;
    if (is_acknowledgement) {
        /* Only now does nghttp2 shrink the windows of open streams to ours. */
        fa_call *call;
        TAILQ_FOREACH (call, &connection->calls, link) {
            fa_call_mark_due(call);
        }
    }
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    fa_connection *connection = context;
    const nghttp2_frame_hd *header = &frame->hd;
    if (header->type == NGHTTP2_SETTINGS) {
        on_settings(connection, header->flags & NGHTTP2_FLAG_ACK);
    }
    bool has_content = header->type == NGHTTP2_HEADERS || header->type == NGHTTP2_DATA;
    fa_call *call = has_content ? open_call_of(session, header->stream_id) : NULL;
    if (!call) {
        return 0;
    }
    if (header->type == NGHTTP2_HEADERS) {
        call->heading.size = 0;
        fa_connection_role(connection)->on_headers_end(call);
    }
    if ((header->flags & NGHTTP2_FLAG_END_STREAM) && call->stage == FA_CALL_OPEN) {
        fa_connection_role(connection)->on_stream_end(call);
    }
    fa_call_mark_due(call);
    return 0;
}

static int on_stream_close(nghttp2_session *session, int32_t stream_id, uint32_t error, void *context)
{
    fa_call *call = call_of(session, stream_id);
    if (call) {
        fa_call_leave_stream(call);
        if (call->stage != FA_CALL_OVER) {
            fa_connection_role(context)->on_reset(call, error);
        }
    }
    return 0;
}

void fa_session_receive(fa_connection *connection, const uint8_t *data, size_t size)
{
    ssize_t result = nghttp2_session_mem_recv(connection->session, data, size);
    fa_error err;
    if (result == NGHTTP2_ERR_BAD_CLIENT_MAGIC) {
        connection->lingering = true;
        if (!fa_wire_add_copy(&connection->wire, answer_to_http1, strlen(answer_to_http1), &err)) {
            fa_connection_fail(connection, &err);
        }
    } else if (result < 0) {
        fa_session_check(connection, (int)result);
    }
}

/* ---- Sending */

/* nghttp2 allocates a buffer of this size, though it never fills it, so only bulk gets large frames. */
static ssize_t choose_frame_size(nghttp2_session *session, uint8_t type, int32_t stream_id,
                                 int32_t connection_window, int32_t stream_window, uint32_t peer_limit,
                                 void *context)
{
    (void)type;
    (void)connection_window;
    (void)stream_window;
    (void)peer_limit;
    (void)context;
    const fa_call *call = call_of(session, stream_id);
    return call && fa_outbox_pending(&call->outbox) > SMALL_FRAME ? LARGE_FRAME : SMALL_FRAME;
}

static ssize_t plan_frame(nghttp2_session *session, int32_t stream_id, uint8_t *buffer, size_t most,
                          uint32_t *flags, nghttp2_data_source *source, void *context)
{
    (void)buffer;
    (void)source;
    fa_call *call = call_of(session, stream_id);
    if (!call || call->stage == FA_CALL_OVER) {
        return NGHTTP2_ERR_DEFERRED;
    }
    size_t size = fa_outbox_frame_size(&call->outbox, most);
    /* A server ends its stream with trailers instead. */
    if (call->ended && size == fa_outbox_pending(&call->outbox) && !fa_connection_role(context)->is_server) {
        *flags |= NGHTTP2_DATA_FLAG_EOF;
    } else if (size == 0) {
        call->deferred = true;
        return NGHTTP2_ERR_DEFERRED;
    }
    *flags |= NGHTTP2_DATA_FLAG_NO_COPY;
    return (ssize_t)size;
}

static int send_frame(nghttp2_session *session, nghttp2_frame *frame, const uint8_t *header, size_t size,
                      nghttp2_data_source *source, void *context)
{
    (void)source;
    fa_connection *connection = context;
    fa_wire *wire = &connection->wire;
    fa_call *call = call_of(session, frame->hd.stream_id);
    fa_error err;
    bool ok = fa_wire_add_copy(wire, header, FRAME_HEADER, &err);
    while (ok && size > 0) {
        fa_span span = fa_outbox_take(&call->outbox, size);
        size -= span.size;
        ok = fa_wire_add(wire, span, call, &err);
    }
    call->writing = true;
    call->wire_end = wire->queued;
    call->output_ticks = 0;
    if (!ok) {
        fa_connection_fail(connection, &err);
        return NGHTTP2_ERR_CALLBACK_FAILURE;
    }
    if (call->stage == FA_CALL_FINISHING && fa_outbox_pending(&call->outbox) == 0) {
        fa_call_mark_due(call); /* so that its trailers go in the same write */
    }
    return fa_wire_is_full(wire) ? NGHTTP2_ERR_PAUSE : 0;
}

static int on_frame_sent(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    fa_connection *connection = context;
    const nghttp2_frame_hd *header = &frame->hd;
    if (header->type == NGHTTP2_GOAWAY && frame->goaway.error_code != NGHTTP2_NO_ERROR) {
        connection->protocol_error = frame->goaway.error_code;
    }
    bool is_status = header->type == NGHTTP2_HEADERS && (header->flags & NGHTTP2_FLAG_END_STREAM) &&
                     fa_connection_role(connection)->is_server;
    if (is_status && nghttp2_session_get_stream_remote_close(session, header->stream_id) == 0) {
        /* An early answer: the client may stop sending. */
        fa_session_check(connection, nghttp2_submit_rst_stream(session, NGHTTP2_FLAG_NONE, header->stream_id,
                                                               NGHTTP2_NO_ERROR));
    }
    return 0;
}

void fa_session_send(fa_connection *connection)
{
    while (!fa_connection_has_failed(connection) && !fa_wire_is_full(&connection->wire)) {
        const uint8_t *data;
        ssize_t size = nghttp2_session_mem_send(connection->session, &data);
        if (size <= 0) {
            fa_session_check(connection, (int)size);
            return;
        }
        fa_error err;
        if (!fa_wire_add_copy(&connection->wire, data, (size_t)size, &err)) {
            fa_connection_fail(connection, &err);
        }
    }
}

nghttp2_data_provider fa_session_body(void)
{
    return (nghttp2_data_provider){.read_callback = plan_frame};
}

nghttp2_nv fa_header(const char *name, const char *value)
{
    return (nghttp2_nv){(uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value), NGHTTP2_NV_FLAG_NONE};
}

void fa_session_check(fa_connection *connection, int result)
{
    if (result < 0) {
        fa_error err;
        fa_error_set(&err, result == NGHTTP2_ERR_NOMEM ? FA_NO_MEMORY : FA_MALFORMED, "HTTP/2 failed: %s",
                     nghttp2_strerror(result));
        fa_connection_fail(connection, &err);
    }
}

/* It is null before nghttp2 1.67. */
void nghttp2_option_set_glitch_rate_limit(nghttp2_option *option, uint64_t burst, uint64_t rate)
    __attribute__((weak));

/* nghttp2 drops a connection after 1,000 DATA frames for closed streams. An honest peer can have that many on
 * their way when a single upload is refused, and its other calls would fail too. Without this limit
 * it behaves as earlier versions do, and its limits on resets, pings and CONTINUATION frames still apply. */
static void allow_late_data(nghttp2_option *option)
{
    if (nghttp2_option_set_glitch_rate_limit) {
        nghttp2_option_set_glitch_rate_limit(option, UINT64_MAX, 0);
    }
}

/* ---- Setting up */

static int start(fa_connection *connection, nghttp2_session_callbacks *callbacks, nghttp2_option *option)
{
    nghttp2_session_callbacks_set_on_begin_frame_callback(callbacks, on_begin_frame);
    nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin_headers);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_close);
    nghttp2_session_callbacks_set_data_source_read_length_callback(callbacks, choose_frame_size);
    nghttp2_session_callbacks_set_send_data_callback(callbacks, send_frame);
    nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_frame_sent);
    nghttp2_option_set_no_auto_window_update(option, 1);
    nghttp2_option_set_no_closed_streams(option, 1);
    allow_late_data(option);
    return (fa_connection_role(connection)->is_server
                ? nghttp2_session_server_new2
                : nghttp2_session_client_new2)(&connection->session, callbacks, connection, option);
}

static bool submit_settings(fa_connection *connection)
{
    bool server = fa_connection_role(connection)->is_server;
    const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_ENABLE_PUSH, 0},
        {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, FA_RPC_MAX_STREAMS},
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, FA_RPC_BASE_WINDOW + (server ? 0 : FA_RPC_MAX_WINDOW)},
        {NGHTTP2_SETTINGS_MAX_FRAME_SIZE, FA_RPC_MAX_MESSAGE},
        {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, FA_RPC_MAX_HEADERS},
    };
    size_t first = server ? 1 : 0; /* pushing is the client's to refuse */
    nghttp2_session *session = connection->session;
    return nghttp2_submit_settings(session, NGHTTP2_FLAG_NONE, settings + first,
                                   FA_COUNT(settings) - first) == 0 &&
           nghttp2_session_set_local_window_size(session, NGHTTP2_FLAG_NONE, 0, CONNECTION_WINDOW) == 0;
}

bool fa_session_create(fa_connection *connection, fa_error *err)
{
    nghttp2_session_callbacks *callbacks = NULL;
    nghttp2_option *option = NULL;
    bool started = nghttp2_session_callbacks_new(&callbacks) == 0 && nghttp2_option_new(&option) == 0 &&
                   start(connection, callbacks, option) == 0;
    nghttp2_option_del(option);
    nghttp2_session_callbacks_del(callbacks);
    if (!started) {
        connection->session = NULL; /* nghttp2 leaves it dangling */
    }
    return (started && submit_settings(connection)) || fa_fail_memory(err);
}
