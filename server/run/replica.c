#include "server/run/replica.h"

#include "core/clock.h"

bool fa_run_is_current(const fa_run *run, uint64_t since)
{
    return !run->host->cluster_worker || run->replica.current_as_of >= since;
}

void fa_run_make_current(fa_run *run)
{
    uint64_t now = fa_now();
    for (uint64_t wanted = run->replica.wanted_as_of;
         wanted < now && !atomic_compare_exchange_weak(&run->replica.wanted_as_of, &wanted, now);) {
    }
    fa_bell_ring(run->host->cluster_worker);
}

/* ---- Refusing */

void fa_replica_refuse(fa_run *run, const fa_error *why)
{
    fa_replica_part *replica = &run->replica;
    if (!why && replica->trouble.code == FA_OK) { /* only the caller changes it */
        return;
    }
    pthread_mutex_lock(&run->lock);
    bool is_news = replica->trouble.code == FA_OK;
    replica->trouble = why ? *why : (fa_error){0};
    replica->current_as_of = why ? UINT64_MAX : 0;
    pthread_mutex_unlock(&run->lock);
    if (is_news) {
        fa_host_announce(run->host);
    }
}

void fa_replica_set_draining(fa_run *run, bool is_draining)
{
    pthread_mutex_lock(&run->lock);
    run->replica.is_draining = is_draining;
    pthread_mutex_unlock(&run->lock);
    fa_host_announce(run->host);
}

bool fa_replica_is_refusing(const fa_run *run, fa_error *why)
{
    if (run->replica.trouble.code != FA_OK) {
        *why = run->replica.trouble;
        return true;
    }
    return run->replica.is_draining && !fa_fail(why, FA_UNAVAILABLE, FA_DRAINING);
}

/* ---- Orders and reports */

void fa_replica_post_command(fa_run *run, fa_admin_command *command)
{
    pthread_mutex_lock(&run->lock);
    if (run->replica.trouble.code == FA_OK) {
        STAILQ_INSERT_TAIL(&run->replica.commands, command, link);
    } else {
        fa_admin_answer(command, &run->replica.trouble);
    }
    pthread_mutex_unlock(&run->lock);
    fa_bell_ring(run->host->cluster_worker);
}

void fa_replica_post_report(fa_run *run, fa_report *report)
{
    pthread_mutex_lock(&run->lock);
    if (run->replica.trouble.code == FA_OK) {
        STAILQ_INSERT_TAIL(&run->replica.reports, report, link);
    } else {
        fa_job_answer(report->job, &run->replica.trouble);
    }
    pthread_mutex_unlock(&run->lock);
    fa_bell_ring(run->host->cluster_worker);
}

void fa_replica_collect(fa_run *run, fa_admin_commands *commands, fa_report_queue *reports)
{
    pthread_mutex_lock(&run->lock);
    STAILQ_CONCAT(commands, &run->replica.commands);
    STAILQ_CONCAT(reports, &run->replica.reports);
    pthread_mutex_unlock(&run->lock);
}

/* ---- Offers */

void fa_replica_take_submitted(fa_run *run, fa_update_queue *group,
                               bool (*fits)(void *context, const fa_staged_update *update), void *context)
{
    fa_commit_worker *commit_worker = &run->commit_worker;
    fa_monitor_enter(&commit_worker->monitor);
    for (fa_staged_update *update;
         (update = STAILQ_FIRST(&commit_worker->submitted)) && (!fits || fits(context, update));) {
        STAILQ_REMOVE_HEAD(&commit_worker->submitted, link);
        STAILQ_INSERT_TAIL(group, update, link);
    }
    fa_monitor_leave(&commit_worker->monitor);
}

bool fa_replica_return_submitted(fa_run *run)
{
    fa_update_queue group = STAILQ_HEAD_INITIALIZER(group);
    fa_replica_take_submitted(run, &group, NULL, NULL);
    fa_coordinator_settle(run, &group, &(fa_error){FA_OK});
    pthread_mutex_lock(&run->lock);
    bool is_clear = run->round.pending == 0;
    pthread_mutex_unlock(&run->lock);
    return is_clear;
}

/* ---- Rules */

bool fa_replica_set_rules(fa_run *run, const fa_run_options *options, const fa_controls *controls,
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
    }
    if (!fa_controller_adopt(run, controls, err)) {
        *configured = before;
        return false;
    }
    fa_round *round = &run->round;
    uint64_t rounds = run->config.rounds;
    pthread_mutex_lock(&run->lock);
    round->rules.rounds = rounds;
    run->evaluations.rules.quorum = run->config.aggregate.clients_per_round;
    fa_admission_revise(run);
    if (round->ending == FA_ENDING_BY_RULES) {
        round->state = rounds > 0 && round->version >= rounds ? FA_ROUND_FINISHED : FA_ROUND_OPEN;
    }
    fa_admission_turn_out_blocked(run);
    fa_coordinator_update_evaluations(run);
    bool was_paused = round->paused;
    pthread_mutex_unlock(&run->lock);
    if (was_paused != (bool)controls->paused) {
        fa_coordinator_send(run, was_paused ? FA_EVENT_RESUME : FA_EVENT_PAUSE);
    }
    fa_host_announce(run->host);
    return true;
}

/* ---- The fold worker's part */

void fa_replica_hand_over(fa_run *run)
{
    fa_fold_worker *fold_worker = &run->fold_worker;
    fa_monitor_enter(&fold_worker->monitor);
    fold_worker->is_handed_over = true;
    fa_bell_ring(run->host->cluster_worker);
    while (fold_worker->is_handed_over && !fold_worker->stopping) {
        fa_monitor_wait(&fold_worker->monitor);
    }
    fa_monitor_leave(&fold_worker->monitor);
}

bool fa_replica_is_handed_over(fa_run *run)
{
    fa_monitor_enter(&run->fold_worker.monitor);
    bool is_handed_over = run->fold_worker.is_handed_over;
    fa_monitor_leave(&run->fold_worker.monitor);
    return is_handed_over;
}

void fa_replica_hand_back(fa_run *run)
{
    fa_monitor_enter(&run->fold_worker.monitor);
    run->fold_worker.position = run->journal.position;
    run->fold_worker.is_handed_over = false;
    fa_monitor_leave_changed(&run->fold_worker.monitor);
}
