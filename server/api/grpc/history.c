/* GetHistory: a worker reads a page, the loop sends it, and the next is read when the client has taken that.
 */
#include "rpc/aggregator.h"
#include "server/api/disclosure.h"
#include "server/api/grpc/exchange.h"

typedef struct {
    fa_exchange exchange;
    fa_history_reader history_reader;
    fa_clearance clearance;
    bool writable;
} history_call;

static bool read_page(void *context, fa_error *err)
{
    return fa_history_reader_read(&((history_call *)context)->history_reader, err);
}

static void advance(fa_exchange *exchange)
{
    history_call *self = (history_call *)exchange;
    if (exchange->away || !self->writable) {
        return;
    }
    fa_history_reader *history_reader = &self->history_reader;
    for (size_t i = 0; i < history_reader->page_rows; i++) {
        if (fa_disclose_row(exchange->call, self->clearance, history_reader->page[i])) {
            self->writable = false;
        }
    }
    fa_history_reader_clear_page(history_reader);
    if (!exchange->job.ok || !fa_history_reader_has_more(history_reader)) {
        fa_exchange_finish(exchange, exchange->job.ok ? NULL : &exchange->job_error);
    } else if (self->writable) {
        fa_exchange_dispatch(exchange, read_page);
    }
}

static void on_writable(void *context)
{
    ((history_call *)context)->writable = true;
    fa_exchange_resume(context);
}

static bool clear_caller(history_call *self, bool per_client, fa_error *err)
{

    return fa_clearance_of_call(self->exchange.service, self->exchange.slot, self->exchange.call,
                                &self->clearance, err) &&
           (self->clearance.level == FA_SEES_ALL || *self->clearance.site || !per_client ||
            fa_fail(err, FA_UNAUTHENTICATED,
                    "the run is private, so its clients' records are for admins; their token is in the "
                    "state directory's admin.token"));
}

static void on_message(void *context, const ProtobufCMessage *message)
{
    history_call *self = context;
    bool per_client = ((const Fedagg__V1__HistoryRequest *)message)->per_client;
    fa_error err;
    if (!clear_caller(self, per_client, &err)) {
        fa_exchange_enter(&self->exchange);
        fa_exchange_finish(&self->exchange, &err);
        fa_exchange_leave(&self->exchange);
        return;
    }
    fa_run *run = self->exchange.slot->run;
    if (run) {
        self->history_reader = fa_run_history_reader(run);
        self->history_reader.per_client = per_client;
    }
    on_writable(self);
}

static void destroy(fa_exchange *exchange)
{
    fa_history_reader_clear_page(&((history_call *)exchange)->history_reader);
}

static void *open_history(void *service, fa_call *call, fa_error *err)
{
    static const fa_exchange_type type = {
        .name = "History", .size = sizeof(history_call), .advance = advance, .destroy = destroy};
    return fa_exchange_open(&type, service, call, "Send", err);
}

static const fa_call_handler handler = {
    .on_message = on_message, .on_writable = on_writable, .on_close = fa_exchange_closed};

const fa_route fa_route_history = {&fa_method_history, &handler, open_history};
