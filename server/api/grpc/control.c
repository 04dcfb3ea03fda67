/* Control: an admin's command goes to the fold worker, and is answered once it is on disk. */
#include "core/clock.h"
#include "core/text.h"
#include "rpc/aggregator.h"
#include "server/api/grpc/exchange.h"
#include "server/run/command.h"

typedef struct {
    fa_exchange exchange;
    fa_caller caller;
    Fedagg__V1__ControlRequest *request; /* once it has been handed over */
    fa_admin_command command;
} control_call;

static void advance(fa_exchange *exchange)
{
    control_call *self = (control_call *)exchange;
    if (!self->request || exchange->away) {
        return;
    }
    if (exchange->job.ok) {
        Fedagg__V1__ControlResponse response = FEDAGG__V1__CONTROL_RESPONSE__INIT;
        fa_text_scrub(self->command.summary);
        response.repeated = self->command.repeated;
        response.round = self->command.round;
        response.summary = self->command.summary;
        fa_call_send(exchange->call, &response.base);
    }
    fa_exchange_finish(exchange, exchange->job.ok ? NULL : &exchange->job_error);
}

static bool hand_over(control_call *self, const Fedagg__V1__ControlRequest *request, fa_error *err)
{
    fa_exchange *exchange = &self->exchange;
    const fa_run_slot *slot = exchange->slot;
    fa_run *run = fa_slot_find_run(slot, request->run_id, err);
    if (run && slot->is_stopped) {
        return fa_fail(err, FA_RUN_FINISHED,
                       "the run has been stopped for good; `fedagg run start` begins another");
    }
    self->request = run ? fa_record_copy(&request->base, err) : NULL;
    if (!self->request) {
        return false;
    }
    self->caller = fa_access_caller(&exchange->service->access, exchange->call);
    self->command = (fa_admin_command){self->request, self->caller.name, &exchange->job, fa_now()};
    exchange->away = true;
    fa_run_control(run, &self->command);
    return true;
}

static void on_message(void *context, const ProtobufCMessage *message)
{
    fa_exchange *exchange = context;
    fa_exchange_enter(exchange);
    fa_error err;
    if (!hand_over(context, (const Fedagg__V1__ControlRequest *)message, &err)) {
        fa_exchange_finish(exchange, &err);
    }
    fa_exchange_leave(exchange);
}

static void destroy(fa_exchange *exchange)
{
    fedagg__v1__control_request__free_unpacked(((control_call *)exchange)->request, NULL);
}

static void *open_control(void *service, fa_call *call, fa_error *err)
{
    static const fa_exchange_type type = {
        .name = "Control", .size = sizeof(control_call), .advance = advance, .destroy = destroy};
    return fa_exchange_open(&type, service, call, "Commit", err);
}

static const fa_call_handler handler = {.on_message = on_message, .on_close = fa_exchange_closed};

const fa_route fa_route_control = {&fa_method_control, &handler, open_control};
