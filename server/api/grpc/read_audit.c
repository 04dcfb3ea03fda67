/* ReadAudit: a worker reads one page of the audit log. */
#include "rpc/aggregator.h"
#include "server/api/grpc/exchange.h"

typedef struct {
    fa_exchange exchange;
    bool asked;
    uint64_t offset;
    fa_audit_page page;
} audit_call;

static bool read_page(void *context, fa_error *err)
{
    audit_call *self = context;
    return fa_audit_log_read(&self->exchange.service->host->audit, self->offset, &self->page, err);
}

static void advance(fa_exchange *exchange)
{
    audit_call *self = (audit_call *)exchange;
    if (!self->asked || exchange->away) {
        return;
    }
    if (exchange->job.ok) {
        Fedagg__V1__AuditEntry *entries[FA_AUDIT_PAGE];
        Fedagg__V1__AuditResponse response = FEDAGG__V1__AUDIT_RESPONSE__INIT;
        for (size_t i = 0; i < self->page.count; i++) {
            entries[i] = self->page.actions[i]->entry;
        }
        response.entries = entries;
        response.n_entries = self->page.count;
        response.next_offset = self->page.next_offset;
        fa_call_send(exchange->call, &response.base);
    }
    fa_exchange_finish(exchange, exchange->job.ok ? NULL : &exchange->job_error);
}

static void on_message(void *context, const ProtobufCMessage *message)
{
    audit_call *self = context;
    fa_exchange *exchange = &self->exchange;
    fa_exchange_enter(exchange);
    self->asked = true;
    self->offset = ((const Fedagg__V1__AuditRequest *)message)->offset;
    fa_exchange_dispatch(exchange, read_page);
    fa_exchange_leave(exchange);
}

static void destroy(fa_exchange *exchange)
{
    fa_audit_page_clear(&((audit_call *)exchange)->page);
}

static void *open_audit(void *service, fa_call *call, fa_error *err)
{
    static const fa_exchange_type type = {.name = "ReadAudit",
                                          .size = sizeof(audit_call),
                                          .advance = advance,
                                          .destroy = destroy,
                                          .spans_runs = true};
    return fa_exchange_open(&type, service, call, "Send", err);
}

static const fa_call_handler handler = {.on_message = on_message, .on_close = fa_exchange_closed};

const fa_route fa_route_read_audit = {&fa_method_read_audit, &handler, open_audit};
