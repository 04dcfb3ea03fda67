/* Report: one client's evaluation of one version goes to the evaluation worker, and is answered once it is on
 * disk. */
#include "core/clock.h"
#include "rpc/message.h"
#include "server/api/grpc/exchange.h"
#include "server/store/evaluation_log.h"

typedef struct {
    fa_exchange exchange;
    fa_report report;
} report_call;

static void answer(fa_exchange *exchange)
{
    report_call *self = (report_call *)exchange;
    Fedagg__V1__ReportResponse response = FEDAGG__V1__REPORT_RESPONSE__INIT;
    response.counted = self->report.counted;
    fa_exchange_reply(exchange, &response.base);
}

static Fedagg__V1__ClientRecord *make_record(const fa_exchange *exchange,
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
    return fa_report_read(&record, &meta, metrics, err) ? fa_message_copy(&record.base, err) : NULL;
}

static bool read_request(fa_exchange *exchange, const ProtobufCMessage *message, fa_error *err)
{
    report_call *self = (report_call *)exchange;
    const Fedagg__V1__ReportRequest *request = (const Fedagg__V1__ReportRequest *)message;
    fa_run *run = fa_exchange_run(exchange, request->run_id, err);
    Fedagg__V1__ClientRecord *record = run ? make_record(exchange, request, err) : NULL;
    if (record) {
        self->report =
            (fa_report){.record = record, .job = fa_exchange_hand_over(exchange), .given_at = fa_now()};
        fa_run_report(run, &self->report);
    }
    return record != NULL;
}

static void destroy(fa_exchange *exchange)
{
    fedagg__v1__client_record__free_unpacked(((report_call *)exchange)->report.record, NULL);
}

static const fa_exchange_type type = {.name = "Report",
                                      .first_phase = "Commit",
                                      .size = sizeof(report_call),
                                      .read = read_request,
                                      .returned = answer,
                                      .destroy = destroy};
const fa_route fa_route_report = FA_EXCHANGE_ROUTE(fa_method_report, type);
