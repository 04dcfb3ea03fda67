/* GetHistory: a worker reads a page, the loop sends it, and the next is read when the client has taken that.
 */
#include "server/api/disclosure.h"
#include "server/api/grpc/exchange.h"

typedef struct {
    fa_exchange exchange;
    fa_history_reader history_reader;
    fa_clearance clearance;
} history_call;

static bool read_page(void *context, fa_error *err)
{
    return fa_history_reader_read(&((history_call *)context)->history_reader, err);
}

static void advance(fa_exchange *exchange)
{
    history_call *self = (history_call *)exchange;
    if (exchange->away || !self->exchange.writable) {
        return;
    }
    fa_history_reader *history_reader = &self->history_reader;
    for (size_t i = 0; i < history_reader->page_rows; i++) {
        if (fa_disclose_row(exchange->call, self->clearance, history_reader->page[i])) {
            self->exchange.writable = false;
        }
    }
    fa_history_reader_clear_page(history_reader);
    if (!exchange->job.ok || !fa_history_reader_has_more(history_reader)) {
        fa_exchange_finish(exchange, exchange->job.ok ? NULL : &exchange->job_error);
    } else if (self->exchange.writable) {
        fa_exchange_dispatch(exchange, read_page);
    }
}

static bool check_clearance(history_call *self, bool per_client, fa_error *err)
{
    return fa_clearance_of_call(self->exchange.service, self->exchange.slot, self->exchange.call,
                                &self->clearance, err) &&
           (self->clearance.level == FA_SEES_ALL || *self->clearance.site || !per_client ||
            fa_fail(err, FA_UNAUTHENTICATED,
                    "the run is private, so its clients' records are for admins; their token is in the "
                    "state directory's admin.token"));
}

static bool read_request(fa_exchange *exchange, const ProtobufCMessage *message, fa_error *err)
{
    history_call *self = (history_call *)exchange;
    const Fedagg__V1__HistoryRequest *request = (const Fedagg__V1__HistoryRequest *)message;
    if (!fa_exchange_acquire(exchange, "", err) || !check_clearance(self, request->per_client, err)) {
        return false;
    }
    fa_run *run = exchange->slot->run;
    if (run) {
        self->history_reader = fa_run_history_reader(run);
        self->history_reader.per_client = request->per_client;
    }
    exchange->writable = true;
    return true;
}

static void destroy(fa_exchange *exchange)
{
    fa_history_reader_clear_page(&((history_call *)exchange)->history_reader);
}

static const fa_exchange_type type = {.name = "History",
                                      .first_phase = "Send",
                                      .size = sizeof(history_call),
                                      .read = read_request,
                                      .advance = advance,
                                      .destroy = destroy,
                                      .streams = true};
const fa_route fa_route_history = FA_EXCHANGE_ROUTE(fa_method_history, type);
