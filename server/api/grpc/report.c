/* Report: one client's evaluation of one version goes to the evaluation worker, and is answered once it is on
 * disk. */
#include "core/clock.h"
#include "rpc/aggregator.h"
#include "server/api/grpc/exchange.h"
#include "server/store/evaluation_log.h"

typedef struct {
    fa_exchange exchange;
    fa_report report;
} report_call;

static void advance(fa_exchange *exchange)
{
    report_call *self = (report_call *)exchange;
    if (!self->report.record || exchange->away) {
        return;
    }
    Fedagg__V1__ReportResponse response = FEDAGG__V1__REPORT_RESPONSE__INIT;
    response.counted = self->report.counted;
    if (exchange->job.ok) {
        fa_call_send(exchange->call, &response.base);
    }
    fa_exchange_finish(exchange, exchange->job.ok ? NULL : &exchange->job_error);
}

static Fedagg__V1__ClientRecord *read_request(const fa_exchange *exchange,
                                              const Fedagg__V1__ReportRequest *request, fa_error *err)
{
    fa_name name;
    if (!fa_exchange_name(exchange, request->client, &name, err)) {
        return NULL;
    }
    Fedagg__V1__ClientRecord record = FEDAGG__V1__CLIENT_RECORD__INIT;
    record.version = request->version;
    record.client = name.text;
    record.weight = request->weight;
    record.n_metrics = request->n_metrics;
    record.metrics = (void *)request->metrics; /* packed alike, whichever map's entries they are */
    fa_update_meta meta;
    fa_metric metrics[FA_MAX_METRICS];
    return fa_report_read(&record, &meta, metrics, err) ? fa_record_copy(&record.base, err) : NULL;
}

static void on_message(void *context, const ProtobufCMessage *message)
{
    report_call *self = context;
    const Fedagg__V1__ReportRequest *request = (const Fedagg__V1__ReportRequest *)message;
    fa_exchange *exchange = &self->exchange;
    fa_exchange_enter(exchange);
    fa_error err;
    fa_run *run = fa_slot_find_run(exchange->slot, request->run_id, &err);
    self->report = (fa_report){.record = run ? read_request(exchange, request, &err) : NULL,
                               .job = &exchange->job,
                               .given_at = fa_now()};
    if (self->report.record) {
        exchange->away = true;
        fa_run_report(run, &self->report);
    } else {
        fa_exchange_finish(exchange, &err);
    }
    fa_exchange_leave(exchange);
}

static void destroy(fa_exchange *exchange)
{
    fedagg__v1__client_record__free_unpacked(((report_call *)exchange)->report.record, NULL);
}

static void *open_report(void *service, fa_call *call, fa_error *err)
{
    static const fa_exchange_type type = {
        .name = "Report", .size = sizeof(report_call), .advance = advance, .destroy = destroy};
    return fa_exchange_open(&type, service, call, "Commit", err);
}

static const fa_call_handler handler = {.on_message = on_message, .on_close = fa_exchange_closed};

const fa_route fa_route_report = {&fa_method_report, &handler, open_report};
