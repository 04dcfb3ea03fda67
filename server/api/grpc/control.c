/* Control: an admin's command goes to the fold worker, and is answered once it is on disk. */
#include "core/clock.h"
#include "core/text.h"
#include "rpc/message.h"
#include "server/api/grpc/exchange.h"
#include "server/run/command.h"

typedef struct {
    fa_exchange exchange;
    fa_caller caller;
    Fedagg__V1__ControlRequest *request;
    fa_admin_command command;
} control_call;

static void answer(fa_exchange *exchange)
{
    control_call *self = (control_call *)exchange;
    Fedagg__V1__ControlResponse response = FEDAGG__V1__CONTROL_RESPONSE__INIT;
    fa_text_scrub(self->command.summary);
    response.repeated = self->command.repeated;
    response.round = self->command.round;
    response.summary = self->command.summary;
    fa_exchange_reply(exchange, &response.base);
}

static bool read_request(fa_exchange *exchange, const ProtobufCMessage *message, fa_error *err)
{
    control_call *self = (control_call *)exchange;
    const Fedagg__V1__ControlRequest *request = (const Fedagg__V1__ControlRequest *)message;
    fa_run *run = fa_exchange_run(exchange, request->run_id, err);
    if (run && exchange->slot->is_stopped) {
        return fa_fail(err, FA_RUN_FINISHED,
                       "the run has been stopped for good; `fedagg run start` begins another");
    }
    self->request = run ? fa_message_copy(&request->base, err) : NULL;
    if (!self->request) {
        return false;
    }
    self->caller = fa_access_caller(&exchange->service->access, exchange->call);
    self->command =
        (fa_admin_command){self->request, self->caller.name, fa_exchange_hand_over(exchange), fa_now()};

    fa_run_control(run, &self->command);
    return true;
}

static void destroy(fa_exchange *exchange)
{
    fedagg__v1__control_request__free_unpacked(((control_call *)exchange)->request, NULL);
}

static const fa_exchange_type type = {.name = "Control",
                                      .first_phase = "Commit",
                                      .size = sizeof(control_call),
                                      .read = read_request,
                                      .returned = answer,
                                      .destroy = destroy};
const fa_route fa_route_control = FA_EXCHANGE_ROUTE(fa_method_control, type);
