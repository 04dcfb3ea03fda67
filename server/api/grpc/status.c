/* GetStatus, which never waits. */
#include <stdlib.h>

#include "rpc/aggregator.h"
#include "server/api/disclosure.h"
#include "server/api/topology.h"

typedef struct {
    fa_service *service;
    fa_run_slot *slot; /* held while the answer is made */
    fa_call *call;
    fa_request *request;
    bool wants_patterns;
    const fa_text_list *local; /* the topology's patterns for a first model, or NULL */
} status_call;

static void *open_status(void *service, fa_call *call, fa_error *err)
{
    status_call *self = malloc(sizeof *self);
    if (!self) {
        fa_fail_memory(err);
        return NULL;
    }
    *self = (status_call){.service = service, .call = call};
    self->request = fa_request_begin(self->service->host->meter, "Status");
    return self;
}

static void send_status(void *context, const Fedagg__V1__Status *whole)
{
    const status_call *self = context;
    Fedagg__V1__Status status = *whole;
    Fedagg__V1__Patterns patterns = FEDAGG__V1__PATTERNS__INIT;
    const fa_run_options *config = *status.run_id ? fa_run_options_of(self->slot->run) : self->slot->config;
    const fa_text_list *local = self->local && !*status.run_id ? self->local : &config->aggregate.local;
    if (self->wants_patterns) {
        patterns.freeze = (char **)config->aggregate.freeze.items;
        patterns.n_freeze = config->aggregate.freeze.count;
        patterns.local = (char **)local->items;
        patterns.n_local = local->count;
        patterns.statistics = (char **)config->aggregate.statistics.items;
        patterns.n_statistics = config->aggregate.statistics.count;
        status.patterns = &patterns;
        status.n_evaluations = 0; /* which leaves room for them */
    }
    fa_call_send(self->call, &status.base);
}

static void answer(status_call *self, fa_clearance clearance)
{
    const fa_service *service = self->service;
    fa_text_list local;
    json_t *owner = self->wants_patterns && service->topology->local_patterns
                        ? service->topology->local_patterns(service->topology_context, &local, &(fa_error){0})
                        : NULL;
    self->local = owner ? &local : NULL;
    fa_disclose_status(service, self->slot, clearance, send_status, self);
    self->local = NULL;
    json_decref(owner);
}

static void on_message(void *context, const ProtobufCMessage *message)
{
    status_call *self = context;
    self->wants_patterns = ((const Fedagg__V1__StatusRequest *)message)->patterns;
    fa_clearance clearance;
    fa_error err;
    self->slot = fa_service_acquire(self->service, (fa_run_query){0}, &err);
    if (!self->slot) {
        fa_call_finish(self->call, &err);
        return;
    }
    bool ok = fa_clearance_of_call(self->service, self->slot, self->call, &clearance, &err);
    if (ok) {
        answer(self, clearance);
    }
    fa_slot_release(self->slot);
    fa_call_finish(self->call, ok ? NULL : &err);
}

static void on_close(void *context, const fa_error *outcome)
{
    status_call *self = context;
    fa_turn_begin(self->request, 0);
    fa_charge_bytes(FA_BYTES_IN, fa_call_bytes_in(self->call));
    fa_charge_bytes(FA_BYTES_OUT, fa_call_bytes_out(self->call));
    fa_turn_end();
    fa_request_end(self->request, fa_code_name(outcome->code));
    fa_request_free(self->request);
    free(self);
}

static const fa_call_handler handler = {.on_message = on_message, .on_close = on_close};

const fa_route fa_route_status = {&fa_method_status, &handler, open_status};
