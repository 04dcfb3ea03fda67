/* Judges an admin's command to change the run's length, its rounds' size, quorum or timeout, the server's
 * learning rate, or --set. */
#include <inttypes.h>
#include <stdlib.h>

#include "core/text.h"
#include "server/aggregate/privacy/options.h"
#include "server/run/internal.h"
#include "server/run/overrides.h"

typedef struct {
    fa_run_options wanted;
    fa_overrides room;
} plan;

static bool check_length(const fa_run *run, const fa_run_options *wanted, fa_error *err)
{
    uint64_t version = run->round.version;
    if (wanted->rounds > 0 && wanted->rounds <= version) {
        return fa_fail(err, FA_INVALID,
                       "the run is at version %" PRIu64
                       ", so --rounds must be more than that, or 0 for no end",
                       version);
    }
    if (run->round.state == FA_ROUND_FINISHED && fa_account_rounds_left(&run->account) == 0) {
        return fa_fail(err, FA_LIMIT_EXCEEDED,
                       "the privacy budget is spent; only a start with a higher --dp-epsilon can go on");
    }
    return !wanted->exit_when_done || wanted->rounds > 0 || wanted->stop_after_stalled > 0 ||
           fa_is_private(&wanted->aggregate.privacy) ||
           fa_fail(err, FA_INVALID, "--exit-when-done needs --rounds: a run with no end is never done");
}

bool fa_controller_check_open_round(const fa_run *run, const fa_run_options *wanted, fa_error *err)
{
    const fa_round *round = &run->round;
    const fa_cohort *cohort = &run->admission.cohort;
    if (cohort->open && cohort->kind == FA_COHORT_NAMED && cohort->places < wanted->aggregate.min_clients) {
        return fa_fail(err, FA_INVALID,
                       "the open round could never close, since its cohort has %" PRIu64 " names",
                       cohort->places);
    }
    uint64_t updates = run->collection->count_promised ? run->collection->count_promised(run)
                                                       : round->tally.accepted + round->pending;
    return fa_privacy_check_size(&wanted->aggregate.privacy, wanted->aggregate.clients_per_round, updates,
                                 err);
}

/* A version that cannot be written has had its step, which a restart would take again with the new rate. */
static bool check_step_is_ahead(fa_run *run, fa_error *err)
{
    return !fa_run_is_stuck(run, err) ||
           fa_fail(err, FA_UNAVAILABLE, "--server-lr cannot change while %s", err->message);
}

/* The caller holds the lock. Extending a run that stopped early turns off --stop-after-stalled. */
static bool make_plan(const fa_run *run, fa_admin_command *command, plan *self, fa_error *err)
{
    const Fedagg__V1__Adjustment *adjustment = command->request->adjust;
    fa_run_options *wanted = &self->wanted;
    *wanted = run->options;
    if (!fa_overrides_adjust(wanted, adjustment, err)) {
        return false;
    }
    if (adjustment->length_case == FEDAGG__V1__ADJUSTMENT__LENGTH_ROUNDS && run->stopped_early) {
        wanted->stop_after_stalled = 0;
    }
    command->sets_length = wanted->rounds != run->options.rounds ||
                           wanted->stop_after_stalled != run->options.stop_after_stalled;
    return (!command->sets_length || check_length(run, wanted, err)) &&
           fa_controller_check_open_round(run, wanted, err);
}

static bool adjust(fa_run *run, fa_admin_command *command, plan *self, fa_error *err)
{
    pthread_mutex_lock(&run->lock);
    bool ok = make_plan(run, command, self, err);
    pthread_mutex_unlock(&run->lock);
    if (!ok) {
        return false;
    }
    if (command->request->adjust->rate_case == FEDAGG__V1__ADJUSTMENT__RATE_SERVER_LR) {
        command->round = run->newest->number + 1;
    }
    fa_controls next = *run->controller.controls;
    command->repeated = fa_overrides_find(&run->options, &self->wanted, &self->room, &next) == 0;
    if (command->repeated) {
        FA_APPEND(command->summary, "the run has those values");
        return true;
    }
    fa_overrides_describe(&next, command->summary, sizeof command->summary);
    command->sets_rate = next.server_lr != NULL;
    if (command->sets_rate) {
        FA_APPEND(command->summary, ", from round %" PRIu64, command->round);
    }
    bool grows = self->wanted.aggregate.clients_per_round > run->options.aggregate.clients_per_round;
    fa_overrides_find(&run->controller.configured, &self->wanted, &self->room, &next);
    return fa_controller_check(run, &self->wanted, err) &&
           (!command->sets_rate || check_step_is_ahead(run, err)) &&
           (!grows || fa_run_check_disk(run, &self->wanted, err)) &&
           fa_admin_propose(command, command->sets_length ? "extend" : "adjust", &next, err);
}

bool fa_admin_adjust(fa_run *run, fa_admin_command *command, fa_error *err)
{
    plan *self = malloc(sizeof *self);
    bool ok = self ? adjust(run, command, self, err) : fa_fail_memory(err);
    free(self);
    return ok;
}
