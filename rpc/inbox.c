/* Input goes from the read buffer through the deframer to the handler. Only what the handler is not ready for
 * is copied, and the stream's window keeps that small: it is topped up to
 *
 *     the base window + what the call is sure to take - what it holds
 *
 * where a call is sure to take its unused allowance, and the rest of a message that has begun. So framing and
 * other messages use up no allowance, and a message larger than the window cannot deadlock. */
#include "rpc/inbox.h"

#include "core/checked.h"
#include "rpc/bounds.h"
#include "rpc/stream.h"

void fa_inbox_init(fa_inbox *inbox, const fa_deframer_options *input, fa_quota *held_quota, uint64_t allowed)
{
    *inbox = (fa_inbox){.held = {.quota = held_quota}, .allowed = allowed};
    fa_deframer_init(&inbox->deframer, input);
}

void fa_inbox_clear(fa_inbox *inbox)
{
    fa_deframer_clear(&inbox->deframer);
    fa_buffer_clear(&inbox->held);
}

bool fa_inbox_is_holding(const fa_inbox *inbox)
{
    return inbox->held.size > 0 || fa_deframer_holds_bulk(&inbox->deframer);
}

void fa_call_expect_bulk(fa_call *call, uint64_t bulk_bytes)
{
    call->inbox.expected = bulk_bytes;
}

uint64_t fa_inbox_due_bytes(const fa_call *call)
{
    const fa_inbox *inbox = &call->inbox;
    uint64_t come = inbox->delivered + inbox->held.size;
    if (call->stage != FA_CALL_OPEN || inbox->ended || inbox->expected <= come) {
        return 0;
    }
    int32_t window = nghttp2_session_get_stream_local_window_size(call->connection->session, call->stream_id);
    return window > 0 ? fa_min(inbox->expected - come, (uint64_t)window) : 0;
}

/* A client that asks without reading the answers has to wait, or they would pile up. */
static bool is_backed_up(const fa_call *call)
{
    return fa_connection_role(call->connection)->is_server &&
           fa_outbox_pending(&call->outbox) > FA_RPC_LOW_WATER;
}

static void hand_over(fa_call *call, const fa_frame_piece *piece)
{
    if (piece->message) {
        call->input_ticks = 0;
        call->handler->on_message(call->context, piece->message);
    } else if (piece->bulk_size > 0) {
        call->inbox.delivered += piece->bulk_size;
        call->handler->on_bulk(call->context, piece->bulk, piece->bulk_size);
    }
}

/* Returns how much of the input was used. */
static size_t deliver(fa_call *call, const uint8_t *data, size_t size)
{
    fa_inbox *inbox = &call->inbox;
    size_t used = 0;
    bool moving = true;
    while (moving && call->stage == FA_CALL_OPEN && !is_backed_up(call)) {
        fa_frame_piece piece;
        fa_error err;
        if (fa_deframer_next(&inbox->deframer, used < size ? data + used : NULL, size - used,
                             inbox->allowed - inbox->delivered, &piece, &err)) {
            used += piece.consumed;
            inbox->consumed += piece.consumed;
            moving = piece.consumed > 0 || piece.bulk_size > 0;
            hand_over(call, &piece);
        } else {
            fa_call_stop(call, &err);
        }
        fa_deframer_release(&inbox->deframer, &piece);
    }
    return used;
}

void fa_inbox_receive(fa_call *call, const uint8_t *data, size_t size)
{
    size_t used = call->inbox.held.size == 0 ? deliver(call, data, size) : 0;
    /* While others may find no room for a large message, only finishing one counts as progress. */
    if (!fa_buffer_is_crowding(&call->inbox.deframer.body, FA_RPC_MESSAGE_RESERVE)) {
        call->input_ticks = 0;
    }
    fa_error err;
    if (call->stage == FA_CALL_OPEN && !fa_buffer_append(&call->inbox.held, data + used, size - used, &err)) {
        fa_call_stop(call, &err);
    }
    fa_call_mark_due(call);
}

static void deliver_end(fa_call *call)
{
    fa_inbox *inbox = &call->inbox;
    if (call->stage != FA_CALL_OPEN || !inbox->ended || inbox->drained || fa_inbox_is_holding(inbox)) {
        return;
    }
    inbox->drained = true;
    fa_frame_piece piece;
    fa_error err;
    if (fa_deframer_end(&inbox->deframer, &piece, &err)) {
        hand_over(call, &piece);
    } else {
        fa_call_stop(call, &err);
    }
    fa_deframer_release(&inbox->deframer, &piece);
    if (call->stage == FA_CALL_OPEN && fa_connection_role(call->connection)->is_server &&
        call->handler->on_end) {
        call->handler->on_end(call->context);
    }
}

void fa_inbox_end(fa_call *call)
{
    call->inbox.ended = true;
    deliver_end(call);
}

static void open_window(fa_call *call)
{
    const fa_inbox *inbox = &call->inbox;
    nghttp2_session *session = call->connection->session;
    int32_t granted = nghttp2_session_get_stream_effective_local_window_size(session, call->stream_id);
    if (granted < 0) {
        return; /* the request is still waiting for a stream */
    }
    /* Negative where the peer sent its default 65,535 bytes before it saw our smaller window. */
    int64_t window =
        granted - nghttp2_session_get_stream_effective_recv_data_length(session, call->stream_id);
    uint64_t certain = fa_max(inbox->allowed - inbox->delivered, fa_deframer_appetite(&inbox->deframer));
    int64_t wanted =
        FA_RPC_BASE_WINDOW + (int64_t)fa_min(certain, FA_RPC_MAX_WINDOW) - (int64_t)inbox->held.size;
    if (wanted > 0 && wanted - window > wanted / 4 &&
        nghttp2_submit_window_update(session, NGHTTP2_FLAG_NONE, call->stream_id,
                                     (int32_t)(wanted - window))) {
        fa_call_fail(call, FA_NO_MEMORY, "out of memory");
    }
}

void fa_inbox_resume(fa_call *call)
{
    fa_inbox *inbox = &call->inbox;
    if (call->stage == FA_CALL_OPEN && fa_inbox_is_holding(inbox)) {
        call->input_ticks = 0;
        fa_buffer_drop(&inbox->held, deliver(call, inbox->held.data, inbox->held.size));
        deliver_end(call);
    }
    if (call->stage != FA_CALL_OPEN) {
        fa_inbox_clear(inbox);
    } else if (call->stream_id && !inbox->ended) {
        open_window(call);
    }
}
