/* An admin's calls under --hold. AwaitTurn sends heartbeats until a round is held or the run is over. Release
 * goes to the topology, and is answered once it has been stored. */
#include "core/clock.h"
#include "server/api/grpc/exchange.h"
#include "server/api/grpc/task.h"
#include "server/api/topology.h"

static bool is_available(const fa_service *service, fa_error *why_not)
{
    return !service->topology->is_available ||
           service->topology->is_available(service->topology_context, why_not);
}

static bool acquire_holding(fa_exchange *exchange, const char *run_id, fa_error *err)
{
    if (!fa_exchange_acquire(exchange, run_id, err)) {
        return false;
    }
    const fa_run *run = exchange->slot->run;
    if ((run ? fa_run_options_of(run) : exchange->slot->config)->hold) {
        return true;
    }
    /* A replica that is out of touch may not know that its cluster has --hold. */
    return is_available(exchange->service, err) &&
           fa_fail(err, FA_UNSUPPORTED, "this daemon opens its rounds by itself; start it with --hold");
}

/* ---- AwaitTurn */

typedef struct {
    fa_exchange exchange;
    uint64_t asked_at;
} turn_exchange;

static void advance_turn(fa_exchange *exchange)
{
    if (fa_exchange_stop_if_asked(exchange)) {
        return;
    }
    fa_run_slot *slot = exchange->slot;
    fa_run *run = slot->run;
    bool is_current = !run || fa_run_is_current(run, ((turn_exchange *)exchange)->asked_at);
    fa_run_summary progress = fa_slot_summarize(slot);
    fa_error err;
    if (!progress.finished && !is_available(exchange->service, &err)) {
        fa_exchange_finish(exchange, &err);
    } else if (!is_current &&
               (progress.held || progress.finished)) { /* it may have been released elsewhere */
        fa_run_make_current(run);
        fa_exchange_wait(exchange, &slot->settled, FA_SECOND);
    } else if (progress.held) {
        Fedagg__V1__Task task = fa_task_of(slot, progress.open_round);
        bool sent = fa_send_configured(slot, exchange->call, FEDAGG__V1__TURN_RESPONSE__ANSWER_HELD,
                                       &task.base, &task, NULL, &err);
        fa_exchange_finish(exchange, sent ? NULL : &err);
    } else if (progress.finished) {
        fa_send_finished(exchange->call, FEDAGG__V1__TURN_RESPONSE__ANSWER_FINISHED, slot->state.run_id.text,
                         progress.version);
        fa_exchange_finish(exchange, NULL);
    } else {
        fa_exchange_send_heartbeats(exchange, FEDAGG__V1__TURN_RESPONSE__ANSWER_HEARTBEAT);
    }
}

static bool read_turn(fa_exchange *exchange, const ProtobufCMessage *message, fa_error *err)
{
    const Fedagg__V1__TurnRequest *request = (const Fedagg__V1__TurnRequest *)message;
    ((turn_exchange *)exchange)->asked_at = fa_now();
    return acquire_holding(exchange, request->run_id, err) &&
           fa_exchange_expect_run(exchange, request->run_id, err);
}

static const fa_exchange_type turn_type = {.name = "AwaitTurn",
                                           .first_phase = "Await",
                                           .size = sizeof(turn_exchange),
                                           .read = read_turn,
                                           .advance = advance_turn,
                                           .only_waits = true};
const fa_route fa_route_turn = FA_EXCHANGE_ROUTE(fa_method_turn, turn_type);

/* ---- Release */

typedef struct {
    fa_exchange exchange;
    fa_release_command command;
} release_call;

static void answer_release(fa_exchange *exchange)
{
    release_call *self = (release_call *)exchange;
    Fedagg__V1__ReleaseResponse response = FEDAGG__V1__RELEASE_RESPONSE__INIT;
    response.repeated = self->command.repeated;
    fa_exchange_reply(exchange, &response.base);
}

static bool read_release(fa_exchange *exchange, const ProtobufCMessage *message, fa_error *err)
{
    release_call *self = (release_call *)exchange;
    const Fedagg__V1__ReleaseRequest *request = (const Fedagg__V1__ReleaseRequest *)message;
    fa_run *run = acquire_holding(exchange, request->run_id, err)
                      ? fa_exchange_run(exchange, request->run_id, err)
                      : NULL;
    if (!run || !fa_release_read(&self->command.release, request, err)) {
        return false;
    }
    self->command.job = fa_exchange_hand_over(exchange);
    fa_run_release(run, &self->command);
    return true;
}

static void destroy_release(fa_exchange *exchange)
{
    fa_release_clear(&((release_call *)exchange)->command.release);
}

static const fa_exchange_type release_type = {.name = "Release",
                                              .first_phase = "Commit",
                                              .size = sizeof(release_call),
                                              .read = read_release,
                                              .returned = answer_release,
                                              .destroy = destroy_release};
const fa_route fa_route_release = FA_EXCHANGE_ROUTE(fa_method_release, release_type);
