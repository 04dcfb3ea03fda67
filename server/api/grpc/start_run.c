/* StartRun: checks the order, takes in its model if it has one, and hands both to the series. */
#include <string.h>

#include "server/aggregate/rules/rule.h"
#include "server/run/table/table.h"
#include "server/daemon/config/run_config.h"
#include "server/api/grpc/exchange.h"
#include "server/api/grpc/model_upload.h"

enum {
    MOST_OPTION_BYTES = 16 << 10
};

typedef enum {
    UNASKED,
    RECEIVING,
    CHECKING,
    STARTING,
} start_step;

typedef struct {
    fa_exchange exchange;
    start_step step;
    fa_series_order order;
    fa_setup *setup;
    fa_supply supply;
} start_call;

static void send_result(start_call *self)
{
    fa_supply_send_result(self->exchange.call, self->order.run.id.text,
                          !self->order.repeated && self->order.model);
    fa_exchange_finish(&self->exchange, NULL);
}

static bool copy_order(fa_listing *run, const Fedagg__V1__RunOrder *order, fa_error *err)
{
    if (!fa_check_run_name(order ? order->name : "", err) || !order) {
        return false;
    }
    if (fedagg__v1__run_order__get_packed_size(order) > MOST_OPTION_BYTES) {
        return fa_fail(err, FA_LIMIT_EXCEEDED, "a run's options take at most %s",
                       fa_name_bytes(MOST_OPTION_BYTES).text);
    }
    snprintf(run->name, sizeof run->name, "%s", order->name);
    run->order_id = order->order_id;
    run->options = json_array();
    bool ok = run->options != NULL;
    for (size_t i = 0; ok && i < order->n_options; i++) {
        ok = json_array_append_new(run->options, json_string(order->options[i])) == 0;
    }
    return ok || fa_fail_memory(err);
}

/* So that nobody uploads a model in vain. The series checks again when the order's turn comes. */
static bool review(start_call *self, fa_error *err)
{
    fa_service *service = self->exchange.service;
    const fa_listing *run = &self->order.run;
    self->setup = fa_setup_create(service->host->daemon_config, run->name, run->options, err);
    if (!self->setup || !fa_service_enter(service, err)) {
        return false;
    }
    bool ok = fa_series_review_start(service->series, &self->order, err);
    fa_service_leave(service);
    return ok;
}

static bool describe(start_call *self, const Fedagg__V1__InitHeader *header, fa_error *err)
{
    fa_schema_rules rules = fa_rules_for_schema(&self->setup->config, NULL);
    return fa_supply_describe(&self->supply, header, &self->setup->config, &rules, self->exchange.call, err);
}

static bool read_first_header(start_call *self, const Fedagg__V1__InitHeader *header, fa_error *err)
{
    self->step = RECEIVING;
    if (!copy_order(&self->order.run, header->start, err) || !review(self, err)) {
        return false;
    }
    if (self->order.repeated) {
        send_result(self);
    } else if (header->n_tensors == 0 && header->n_metadata == 0 && !header->more) {
        self->step = CHECKING;
        fa_call_expect_input(self->exchange.call, false);
    } else {
        fa_exchange_phase(&self->exchange, "Receive");
        return describe(self, header, err);
    }
    return true;
}

static bool read_message(start_call *self, const Fedagg__V1__InitRequest *request, fa_error *err)
{
    if (request->part_case != FEDAGG__V1__INIT_REQUEST__PART_HEADER || self->step > RECEIVING ||
        self->supply.model) {
        return fa_supply_read_message(&self->supply, request, err);
    }
    return self->step == UNASKED ? read_first_header(self, request->header, err)
                                 : describe(self, request->header, err);
}

static bool check_model(void *context, fa_error *err)
{
    const start_call *self = context;
    return fa_supply_check(&self->supply, &self->setup->config, self->exchange.service->host->factory, err);
}

static bool read_end(start_call *self, fa_error *err)
{
    if (self->step > RECEIVING) {
        return true;
    }
    if (!fa_supply_read_end(&self->supply, err)) {
        return false;
    }
    self->step = CHECKING;
    fa_exchange_dispatch(&self->exchange, check_model);
    return true;
}

static void advance(fa_exchange *exchange)
{
    start_call *self = (start_call *)exchange;
    if (exchange->away || (self->step < STARTING && fa_exchange_stop_if_asked(exchange))) {
        return;
    }
    if (!exchange->job.ok) {
        fa_exchange_finish(exchange, &exchange->job_error);
    } else if (self->step == STARTING) {
        send_result(self);
    } else if (self->step == CHECKING) {
        self->step = STARTING;
        self->order.model = self->supply.model;
        exchange->away = true;
        fa_exchange_phase(exchange, "Commit");
        fa_series_submit(exchange->service->series, &self->order);
    }
}

static void leave(fa_exchange *exchange, bool ok, const fa_error *err)
{
    if (!ok) {
        fa_exchange_finish(exchange, err);
    }
    fa_exchange_leave(exchange);
}

static void on_message(void *context, const ProtobufCMessage *message)
{
    fa_error err;
    fa_exchange_enter(context);
    leave(context, read_message(context, (const Fedagg__V1__InitRequest *)message, &err), &err);
}

static void on_bulk(void *context, const uint8_t *data, size_t size)
{
    fa_error err;
    fa_exchange_enter(context);
    leave(context, fa_supply_read_bulk(&((start_call *)context)->supply, data, size, &err), &err);
}

static void on_end(void *context)
{
    fa_error err;
    fa_exchange_enter(context);
    leave(context, read_end(context, &err), &err);
}

static void destroy(fa_exchange *exchange)
{
    start_call *self = (start_call *)exchange;
    fa_supply_clear(&self->supply);
    fa_setup_free(self->setup);
    json_decref(self->order.run.options);
}

static void *open_start(void *context, fa_call *call, fa_error *err)
{
    static const fa_exchange_type type = {.name = "StartRun",
                                          .size = sizeof(start_call),
                                          .advance = advance,
                                          .destroy = destroy,
                                          .spans_runs = true};
    fa_service *service = context;
    start_call *self = fa_exchange_open(&type, service, call, "Admit", err);
    if (self) {
        self->order = (fa_series_order){FA_ORDER_START, fa_access_caller(&service->access, call),
                                        .job = &self->exchange.job};
        fa_call_allow(call, 1); /* so that a chunk out of place is seen */
    }
    return self;
}

static const fa_call_handler handler = {
    .on_message = on_message, .on_bulk = on_bulk, .on_end = on_end, .on_close = fa_exchange_closed};

const fa_route fa_route_start_run = {&fa_method_start_run, &handler, open_start};
