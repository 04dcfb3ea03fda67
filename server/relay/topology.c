/* The topology of a relay's run. It commits as a standalone run does, but takes its schedule and its versions
 * from the parent. The schedule is stored in run.standing, so that a relay which starts while its parent is
 * away can go on collecting its round. */
#include <inttypes.h>

#include "rpc/message.h"
#include "server/relay/internal.h"

enum {
    SCHEDULE_FORMAT = 1
};

static fa_path schedule_path(const fa_state *state)
{
    return fa_path_of("%s/run.standing", state->root.text);
}

static fa_stored_schedule *read_stored(const fa_state *state, fa_error *err)
{
    static const fa_stored_schedule none = FEDAGG__STORE__STANDING__INIT;
    fa_path path = schedule_path(state);
    fa_stored_schedule *stored = fa_record_load(&path, state->salt, none.base.descriptor, err);
    if (!stored && err->code == FA_NOT_FOUND) {
        return fa_message_copy(&none.base, err);
    }
    if (stored && stored->format > SCHEDULE_FORMAT) {
        fa_fail(err, FA_UNSUPPORTED, "%s is in format %" PRIu32 ", from a newer fedagg", path.text,
                stored->format);
        fedagg__store__standing__free_unpacked(stored, NULL);
        return NULL;
    }
    return stored;
}

/* On a full disk, a relay must still learn that its parent has stopped, because it then erases its round. */
static bool write_stored(const fa_relay *relay, const fa_stored_schedule *stored, fa_error *err)
{
    fa_path path = schedule_path(&relay->slot->state);
    if (!stored->finished) {
        return fa_record_save(&path, relay->slot->state.salt, &stored->base, err);
    }
    fa_reserve_borrow(&relay->host->reserve);
    bool ok = fa_record_save(&path, relay->slot->state.salt, &stored->base, err);
    fa_reserve_return(&relay->host->reserve);
    return ok;
}

static bool to_schedule(const fa_stored_schedule *stored, fa_schedule *schedule, fa_error *err)
{
    *schedule = (fa_schedule){"the parent gives this relay its task", .task.replaces_set = true,
                              .rounds = stored->rounds, .has_ended = stored->finished,
                              .closed_round = stored->sealed_round};
    return !stored->task || fa_release_read(&schedule->task, stored->task, err) ||
           fa_fail_within(err, "its task for round %" PRIu64, stored->task->round);
}

/* Takes `stored`. `relay` is NULL if the run is only being read. */
static void keep(fa_relay *relay, fa_stored_schedule *stored)
{
    fedagg__store__standing__free_unpacked(relay ? relay->schedule : stored, NULL);
    if (relay) {
        relay->schedule = stored;
    }
}

static bool load_schedule(fa_run *run, const fa_state *state, fa_schedule *schedule, fa_error *err)
{
    fa_stored_schedule *stored = read_stored(state, err);
    bool ok = stored && to_schedule(stored, schedule, err);
    keep(fa_run_topology_context(run), stored);
    return ok;
}

bool fa_relay_set_schedule(fa_relay *relay, fa_stored_schedule next, fa_error *err)
{
    fa_run *run = relay->slot->run;
    next.format = SCHEDULE_FORMAT;
    fa_stored_schedule *stored = fa_message_copy(&next.base, err);
    fa_schedule schedule = {0};
    if (!stored || !to_schedule(stored, &schedule, err) || !write_stored(relay, stored, err)) {
        fa_release_clear(&schedule.task);
        fedagg__store__standing__free_unpacked(stored, NULL);
        return false;
    }
    keep(relay, stored);
    if (fa_run_set_schedule(run, schedule)) {
        return true;
    }
    uint64_t version = fa_run_summarize(run).version;
    relay->delivery.was_sent_before |= schedule.closed_round > version;
    return fa_relay_reload_run(relay, fa_schedule_is_over(&schedule, version), err);
}

/* ---- The rest of the table */

/* Refuses the commands that are for the root. */
static bool check_command(const Fedagg__V1__ControlRequest *request, fa_error *err)
{
    if (request->order_case == FEDAGG__V1__CONTROL_REQUEST__ORDER_ROLL_BACK) {
        return fa_fail(err, FA_UNSUPPORTED,
                       "this is a relay, whose versions are its parent's: roll back at the root");
    }
    const Fedagg__V1__Adjustment *change =
        request->order_case == FEDAGG__V1__CONTROL_REQUEST__ORDER_ADJUST ? request->adjust : NULL;
    if (change && change->rate_case == FEDAGG__V1__ADJUSTMENT__RATE_SERVER_LR) {
        return fa_fail(err, FA_UNSUPPORTED,
                       "this is a relay, which has no optimiser: change --server-lr at the root");
    }
    return !change ||
           (change->length_case != FEDAGG__V1__ADJUSTMENT__LENGTH_ROUNDS &&
            change->n_set + change->n_unset == 0) ||
           fa_fail(
               err, FA_UNSUPPORTED,
               "this is a relay, whose --rounds and --set values are its parent's: change them at the root");
}

static void commit_command(fa_run *run, fa_admin_command *command)
{
    fa_error why_not;
    if (check_command(command->request, &why_not)) {
        fa_standalone.commit_command(run, command);
    } else {
        fa_admin_answer(command, &why_not);
    }
}

/* The round waits until the upstream worker has sent its sums, and supplied the parent's next version. */
static bool take_round(fa_run *run, fa_error *err)
{
    bool ok = fa_publish(run, FA_NO_SOURCE, err);
    fa_relay_wake(fa_run_topology_context(run));
    return ok;
}

fa_topology fa_relay_topology(void)
{
    fa_topology topology = fa_standalone;
    topology.sends_sums = true;
    topology.load_schedule = load_schedule;
    topology.commit_command = commit_command;
    topology.take_round = take_round;
    return topology;
}
