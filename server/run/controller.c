#include <stdlib.h>

#include "core/checked.h"
#include "core/clock.h"
#include "rpc/message.h"
#include "server/run/internal.h"
#include "server/run/overrides.h"

bool fa_controller_check(const fa_run *run, const fa_run_options *wanted, fa_error *err)
{
    fa_run_options checked = *wanted;
    size_t names = run->slot->roster.count;
    return fa_run_options_finish(&checked, err) &&
           (!wanted->cohort.roster || names >= wanted->aggregate.min_clients ||
            fa_fail(err, FA_INVALID, "a round could never close, since --roster has only %zu names", names));
}

bool fa_controller_check_early_close(const fa_run *run, fa_error *err)
{
    fa_run_options as_closed = run->options;
    as_closed.aggregate.min_clients = fa_min(run->round.tally.accepted, as_closed.aggregate.min_clients);
    return fa_controller_check(run, &as_closed, err);
}

static void put_in_force(fa_run *run, fa_controls *controls)
{
    fa_controller *controller = &run->controller;
    fa_controls *old = controller->controls;
    pthread_mutex_lock(&run->lock);
    controller->controls = controls;
    fa_overrides_apply(&controller->configured, controls, &run->options);
    fa_public_options_refresh(&run->settings, &run->options);
    /* An admin who makes rounds smaller does not change how many clients there are. */
    run->options.aggregate.known_clients = run->options.cohort.roster
                                               ? run->slot->roster.count
                                               : fa_max(controller->configured.aggregate.clients_per_round,
                                                        run->options.aggregate.clients_per_round);
    pthread_mutex_unlock(&run->lock);
    fa_controls_free(old);
}

/* A failure may come after the rename. */
static bool save(fa_run *run, const fa_controls *controls, fa_error *err)
{
    fa_reserve_borrow(&run->host->reserve);
    run->controller.file_differs = !fa_controls_save(&run->slot->state, controls, err);
    fa_reserve_return(&run->host->reserve);
    return !run->controller.file_differs ||
           fa_fail(err, FA_STORAGE_FAILED, "the server could not store the admins' changes: %s",
                   err->message);
}

bool fa_controller_mend_file(fa_run *run, fa_error *err)
{
    return !run->controller.file_differs || save(run, run->controller.controls, err);
}

bool fa_controller_commit(fa_run *run, fa_admin_command *command, fa_error *err)
{
    /* A start finds a round closed by judging it again, and this command may change that judgement. */
    if (run->external_request.round == run->newest->number + 1) {
        command->controls->closed_round = run->external_request.round;
    }
    fa_admin_action entry = {command->who, run->slot->state.run_id.text, command->action, command->summary};
    if (!fa_audit_record(&run->host->audit, &entry, err) || !save(run, command->controls, err)) {
        return false;
    }
    put_in_force(run, command->controls);
    command->controls = NULL;
    return true;
}

/* ---- Controls that were stored earlier, or elsewhere */

/* An admin's size or quorum may not fit the options that have changed around it. */
static fa_run_options options_with(const fa_run *run, const fa_controls *stored)
{
    const fa_run_options *configured = &run->controller.configured;
    fa_run_options options = *configured;
    fa_overrides_apply(configured, stored, &options);
    fa_error ignored;
    if (stored->n_counts > 0 && !fa_controller_check(run, &options, &ignored)) {
        options.aggregate.clients_per_round = configured->aggregate.clients_per_round;
        options.aggregate.min_clients = configured->aggregate.min_clients;
    }
    return options;
}

static bool adopt_valid(fa_run *run, const fa_controls *stored, fa_overrides *room, fa_error *err)
{
    fa_controller *controller = &run->controller;
    fa_run_options options = options_with(run, stored);
    fa_controls kept = *stored;
    size_t overrides = fa_overrides_find(&controller->configured, &options, room, &kept);
    /* A rollback counts only once its version has appeared. */
    while (kept.n_rollbacks > 0 && kept.rollbacks[kept.n_rollbacks - 1]->version > run->newest->number) {
        kept.n_rollbacks--;
    }
    controller->file_differs =
        overrides < fa_overrides_count(stored) || kept.n_rollbacks < stored->n_rollbacks;
    fa_controls *copy = fa_message_copy(&kept.base, err);
    if (copy) {
        put_in_force(run, copy);
    }
    return copy != NULL;
}

/* Puts a copy in force, without whatever no longer applies. */
static bool adopt(fa_run *run, const fa_controls *controls, fa_error *err)
{
    fa_overrides *room = malloc(sizeof *room);
    bool ok = room ? adopt_valid(run, controls, room, err) : fa_fail_memory(err);
    free(room);
    return ok;
}

bool fa_run_set_controls(fa_run *run, const fa_run_options *options, const fa_controls *controls,
                         fa_error *err)
{
    fa_run_options *configured = &run->controller.configured;
    const fa_run_options before = *configured;
    if (options) {
        configured->rounds = options->rounds;
        configured->aggregate.clients_per_round = options->aggregate.clients_per_round;
        configured->aggregate.min_clients = options->aggregate.min_clients;
        configured->round_timeout = options->round_timeout;
        configured->settings = options->settings;
        configured->aggregate.optimizer.rate = options->aggregate.optimizer.rate;
    }
    if (!adopt(run, controls, err)) {
        *configured = before;
        return false;
    }
    fa_coordinator_reconfigure(run, true);
    if (run->round.paused != (bool)controls->paused) { /* only this thread pauses the round */
        fa_coordinator_send(run, controls->paused ? FA_EVENT_PAUSE : FA_EVENT_RESUME);
    }
    fa_slot_announce(run->slot);
    return true;
}

bool fa_controller_load(fa_run *run, fa_error *err)
{
    run->controller.configured = run->options;
    fa_controls *stored = fa_controls_load(&run->slot->state, err);
    if (!stored) {
        return false;
    }
    fa_controls kept = *stored;
    if (!run->host->is_reset_done) {
        fa_overrides_reset(&kept, &run->options.reset);
    }
    bool ok = adopt(run, &kept, err);
    run->controller.file_differs |= fa_overrides_count(&kept) < fa_overrides_count(stored);
    fa_controls_free(stored);
    return ok;
}

void fa_controller_recover(fa_run *run)
{
    fa_controls *controls = run->controller.controls;
    const fa_round *round = &run->round;
    if (controls->paused) {
        fa_coordinator_step(run, (fa_round_event){FA_EVENT_PAUSE}, NULL);
    }
    run->admission.paused_at = fa_now();
    if (controls->closed_round == round->version + 1 && round->state == FA_ROUND_OPEN &&
        (round->tally.accepted > 0 || (round->rules.has_groups && run->staging.durable))) {
        fa_coordinator_step(run, (fa_round_event){FA_EVENT_SET_ENDING, .ending = FA_ENDING_EARLY}, NULL);
    } else if (controls->closed_round ==
               round->version + 1) { /* its updates are lost, or --rounds was lowered */
        controls->closed_round = 0;
        run->controller.file_differs = true;
    }
    fa_optimizer_count_from(run->combiner.optimizer, round->version,
                            fa_controls_steps(controls, round->version));
    fa_admission_remove_blocked(run);
}

bool fa_controller_resume(fa_run *run, fa_error *err)
{
    const fa_controls *controls = run->controller.controls;
    char changes[FA_AUDIT_DETAIL] = "";
    fa_overrides_describe(controls, changes, sizeof changes);
    if (*changes) {
        fa_log(FA_LOG_INFO, "an admin's changes stand: %s", changes);
    }
    if (controls->paused) {
        fa_log(FA_LOG_WARNING, "the run is paused, until `fedagg resume`");
    }
    return fa_controller_mend_file(run, err);
}

void fa_controller_clear(fa_controller *controller)
{
    fa_controls_free(controller->controls);
}
