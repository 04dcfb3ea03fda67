/* Judges admins' commands for every topology, and carries them out for those that store them locally.
 *
 *     judge -> audit log -> run.controls -> in force -> answer
 *
 * The fold worker takes one command at a time, so none overlaps another or a half-made version. The round is
 * paused meanwhile, so what was checked stays true during the wait for the disk. A command describes a state,
 * so repeating it changes nothing. */
#include <inttypes.h>
#include <stdlib.h>

#include "core/text.h"
#include "rpc/message.h"
#include "server/run/internal.h"

bool fa_admin_propose(fa_admin_command *command, const char *action, const fa_controls *controls,
                      fa_error *err)
{
    command->action = action;
    command->controls = fa_message_copy(&controls->base, err);
    return command->controls != NULL;
}

static bool set_paused(fa_run *run, fa_admin_command *command, fa_error *err)
{
    fa_controls next = *run->controller.controls;
    bool paused = command->request->paused;
    command->repeated = paused == (bool)next.paused;
    next.paused = paused;
    FA_APPEND(command->summary, "the run is %s at version %" PRIu64, paused ? "paused" : "going on",
              run->newest->number);
    return command->repeated || fa_admin_propose(command, paused ? "pause" : "resume", &next, err);
}

/* ---- Closing the round */

/* The caller holds the lock. */
static bool judge_close(const fa_run *run, fa_admin_command *command, fa_error *err)
{
    const fa_round *round = &run->round;
    uint64_t current = round->version + 1;
    command->round = command->request->close_round > 0 ? command->request->close_round : current;
    command->repeated =
        command->round < current || (command->round == current && round->state == FA_ROUND_PUBLISHING);
    FA_APPEND(command->summary, "round %" PRIu64 " has closed", command->round);
    if (command->repeated) {
        return true;
    }
    if (round->state == FA_ROUND_FINISHED) {
        return fa_fail(err, FA_RUN_FINISHED, "the run has finished, and has no round to close");
    }
    if (command->round > current) {
        return fa_fail(err, FA_FUTURE_ROUND, "round %" PRIu64 " has not begun", command->round);
    }
    if (run->collection->check_close) {
        FA_APPEND(command->summary, " to further sites, and is published when its groups have ended");
        return run->collection->check_close(run, err);
    }
    if (round->tally.accepted == 0) {
        return fa_fail(err, FA_INVALID, "round %" PRIu64 " has no update yet, so there is nothing to publish",
                       current);
    }
    FA_APPEND(command->summary, ", with %" PRIu64 " of %" PRIu64 " updates", round->tally.accepted,
              round->rules.clients_per_round);
    return fa_controller_check_early_close(run, err) ||
           fa_fail_within(err, "round %" PRIu64 " cannot close with only %" PRIu64, current,
                          round->tally.accepted);
}

static bool close_round(fa_run *run, fa_admin_command *command, fa_error *err)
{
    pthread_mutex_lock(&run->lock);
    bool ok = judge_close(run, command, err);
    pthread_mutex_unlock(&run->lock);
    if (!ok || command->repeated) {
        return ok;
    }
    fa_controls next = *run->controller.controls;
    next.closed_round = command->round;
    return fa_admin_propose(command, "close-round", &next, err);
}

/* ---- Blocking */

static bool set_blocked(fa_run *run, fa_admin_command *command, const char *name, bool blocked, fa_error *err)
{
    if (!fa_check_client_name(name, err)) {
        return false;
    }
    const fa_controls *now = run->controller.controls;
    size_t place;
    FA_APPEND(command->summary, "'%s' is %s", name, blocked ? "blocked" : "not blocked");
    command->repeated = fa_controls_find_blocked(now, name, &place) == blocked;
    if (command->repeated) {
        return true;
    }
    if (blocked && now->n_blocked >= FA_MAX_BLOCKED) {
        return fa_fail(err, FA_LIMIT_EXCEEDED, "a run can block %d names", FA_MAX_BLOCKED);
    }
    fa_controls next = *now;
    next.n_blocked = 0;
    next.blocked = calloc(now->n_blocked + 1, sizeof *next.blocked);
    if (!next.blocked) {
        return fa_fail_memory(err);
    }
    for (size_t i = 0; i <= now->n_blocked; i++) {
        if (i == place && blocked) {
            next.blocked[next.n_blocked++] = (char *)name;
        }
        if (i < now->n_blocked && (i != place || blocked)) {
            next.blocked[next.n_blocked++] = now->blocked[i];
        }
    }
    bool ok = fa_admin_propose(command, blocked ? "block" : "unblock", &next, err);
    free(next.blocked);
    return ok;
}

/* ---- Any command */

/* This changes nothing, but keeps the version that a rollback would restore. */
static bool judge(fa_run *run, fa_admin_command *command, fa_error *err)
{
    const Fedagg__V1__ControlRequest *request = command->request;
    switch (request->order_case) {
    case FEDAGG__V1__CONTROL_REQUEST__ORDER_PAUSED:
        return set_paused(run, command, err);
    case FEDAGG__V1__CONTROL_REQUEST__ORDER_CLOSE_ROUND:
        return close_round(run, command, err);
    case FEDAGG__V1__CONTROL_REQUEST__ORDER_ADJUST:
        return fa_admin_adjust(run, command, err);
    case FEDAGG__V1__CONTROL_REQUEST__ORDER_BLOCK:
        return set_blocked(run, command, request->block, true, err);
    case FEDAGG__V1__CONTROL_REQUEST__ORDER_UNBLOCK:
        return set_blocked(run, command, request->unblock, false, err);
    case FEDAGG__V1__CONTROL_REQUEST__ORDER_ROLL_BACK:
        return fa_admin_roll_back(run, command, err);
    case FEDAGG__V1__CONTROL_REQUEST__ORDER_DRAINING:
        return fa_fail(err, FA_UNSUPPORTED,
                       "only a replica can be drained, and this daemon has no --cluster");
    default:
        return fa_fail(err, FA_MALFORMED, "the request has no command that this server knows");
    }
}

bool fa_run_judge_command(fa_run *run, fa_admin_command *command, fa_error *err)
{
    *command->summary = '\0';
    bool ok = judge(run, command, err);
    fa_rollback_clear(&run->controller.rollback);
    return ok;
}

static bool carry_out(fa_run *run, fa_admin_command *command, fa_error *err)
{
    Fedagg__V1__ControlRequest__OrderCase kind = command->request->order_case;
    if (kind == FEDAGG__V1__CONTROL_REQUEST__ORDER_ROLL_BACK) {
        return fa_rollback_begin(run, command, err);
    }
    if (!fa_controller_commit(run, command, err)) {
        return false;
    }
    if (kind == FEDAGG__V1__CONTROL_REQUEST__ORDER_CLOSE_ROUND) {
        fa_coordinator_send(run, FA_EVENT_CLOSE);
    } else if (kind == FEDAGG__V1__CONTROL_REQUEST__ORDER_ADJUST ||
               kind == FEDAGG__V1__CONTROL_REQUEST__ORDER_BLOCK) {
        fa_coordinator_reconfigure(run, command->sets_length);
    }
    return true;
}

/* A round that the publisher has and could not publish may stay so for long, so no command waits for it. */
bool fa_admin_can_begin(fa_run *run)
{
    fa_coordinator_send(run, FA_EVENT_PAUSE);
    const fa_round *round = &run->round;
    pthread_mutex_lock(&run->lock);
    bool is_ending = round->state == FA_ROUND_PUBLISHING || round->ending != FA_ENDING_BY_RULES ||
                     (round->state == FA_ROUND_OPEN && round->groups_have_ended);
    bool is_delayed = run->publisher.has_round;
    pthread_mutex_unlock(&run->lock);
    return !is_ending || is_delayed || run->host->failed;
}

void fa_admin_answer(fa_admin_command *command, const fa_error *why_not)
{
    fa_controls_free(command->controls);
    command->controls = NULL;
    fa_job_answer(command->job, why_not);
}

void fa_admin_apply(fa_run *run, fa_admin_command *command)
{
    fa_error err = {FA_UNAVAILABLE, "the server has failed, and is stopping"};
    bool ok = !run->host->failed && fa_controller_mend_file(run, &err) && judge(run, command, &err) &&
              (command->repeated || carry_out(run, command, &err));
    if (!run->controller.controls->paused) {
        fa_coordinator_send(run, FA_EVENT_RESUME); /* fa_admin_can_begin paused it */
    }
    if (run->controller.rollback.command != command) {
        fa_admin_answer(command, ok ? NULL : &err);
    }
}
