/* ReadAudit: a worker reads one page of the audit log. */
#include "server/api/grpc/exchange.h"

typedef struct {
    fa_exchange exchange;
    uint64_t offset;
    fa_audit_page page;
} audit_call;

static bool read_page(void *context, fa_error *err)
{
    audit_call *self = context;
    return fa_audit_log_read(&self->exchange.service->host->audit, self->offset, &self->page, err);
}

static void answer(fa_exchange *exchange)
{
    audit_call *self = (audit_call *)exchange;
    Fedagg__V1__AuditResponse response = FEDAGG__V1__AUDIT_RESPONSE__INIT;
    Fedagg__V1__AuditEntry *entries[FA_AUDIT_PAGE];
    for (size_t i = 0; i < self->page.count; i++) {
        entries[i] = self->page.actions[i]->entry;
    }
    response.entries = entries;
    response.n_entries = self->page.count;
    response.next_offset = self->page.next_offset;
    fa_exchange_reply(exchange, &response.base);
}

static bool read_request(fa_exchange *exchange, const ProtobufCMessage *message, fa_error *err)
{
    (void)err;
    ((audit_call *)exchange)->offset = ((const Fedagg__V1__AuditRequest *)message)->offset;
    fa_exchange_dispatch(exchange, read_page);
    return true;
}

static void destroy(fa_exchange *exchange)
{
    fa_audit_page_clear(&((audit_call *)exchange)->page);
}

static const fa_exchange_type type = {.name = "ReadAudit",
                                      .first_phase = "Send",
                                      .size = sizeof(audit_call),
                                      .read = read_request,
                                      .returned = answer,
                                      .destroy = destroy};
const fa_route fa_route_read_audit = FA_EXCHANGE_ROUTE(fa_method_read_audit, type);
