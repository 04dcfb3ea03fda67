#include "server/run/replica.h"

#include "core/clock.h"

bool fa_run_is_current(const fa_run *run, uint64_t since)
{
    return !run->host->liaison || run->current_as_of >= since;
}

void fa_run_make_current(fa_run *run)
{
    uint64_t now = fa_now();
    for (uint64_t wanted = run->wanted_as_of;
         wanted < now && !atomic_compare_exchange_weak(&run->wanted_as_of, &wanted, now);) {
    }
    fa_bell_ring(run->host->liaison);
}

void fa_replica_refuse(fa_run *run, const fa_error *why)
{
    if (!why && run->refusal.code == FA_OK) { /* only the caller changes it */
        return;
    }
    pthread_mutex_lock(&run->lock);
    bool is_news = run->refusal.code == FA_OK;
    run->refusal = why ? *why : (fa_error){0};
    pthread_mutex_unlock(&run->lock);
    if (is_news) {
        fa_host_announce(run->host);
    }
}

void fa_replica_take_offers(fa_run *run, fa_update_queue *group,
                            bool (*fits)(void *context, const fa_update *update), void *context)
{
    fa_committer *committer = &run->committer;
    fa_monitor_enter(&committer->monitor);
    for (fa_update *update;
         (update = STAILQ_FIRST(&committer->offered)) && (!fits || fits(context, update));) {
        STAILQ_REMOVE_HEAD(&committer->offered, link);
        STAILQ_INSERT_TAIL(group, update, link);
    }
    fa_monitor_leave(&committer->monitor);
}

bool fa_replica_return_offers(fa_run *run)
{
    fa_update_queue group = STAILQ_HEAD_INITIALIZER(group);
    fa_replica_take_offers(run, &group, NULL, NULL);
    fa_coordinator_settle(run, &group, &(fa_error){FA_OK});
    pthread_mutex_lock(&run->lock);
    bool is_clear = run->round.pending == 0;
    pthread_mutex_unlock(&run->lock);
    return is_clear;
}

void fa_replica_set_rules(fa_run *run, const fa_round_rules *rules)
{
    fa_round *round = &run->round;
    pthread_mutex_lock(&run->lock);
    run->config.rounds = round->rules.rounds = rules->rounds;
    run->config.clients_per_round = run->jury.rules.quorum = rules->clients_per_round;
    run->config.min_clients = rules->min_clients;
    run->config.round_timeout = rules->timeout;
    fa_gate_revise(run);
    if (round->ending == FA_ENDING_BY_RULES) {
        bool is_over = rules->rounds > 0 && round->version >= rules->rounds;
        round->state = is_over ? FA_ROUND_FINISHED : FA_ROUND_OPEN;
    }
    fa_coordinator_update_jury(run);
    pthread_mutex_unlock(&run->lock);
    fa_host_announce(run->host);
}

/* ---- The fold thread's part */

void fa_replica_hand_over(fa_run *run)
{
    fa_folder *folder = &run->folder;
    fa_monitor_enter(&folder->monitor);
    folder->is_handed_over = true;
    fa_bell_ring(run->host->liaison);
    while (folder->is_handed_over && !folder->stopping) {
        fa_monitor_wait(&folder->monitor);
    }
    fa_monitor_leave(&folder->monitor);
}

bool fa_replica_is_handed_over(fa_run *run)
{
    fa_monitor_enter(&run->folder.monitor);
    bool is_handed_over = run->folder.is_handed_over;
    fa_monitor_leave(&run->folder.monitor);
    return is_handed_over;
}

void fa_replica_hand_back(fa_run *run)
{
    fa_monitor_enter(&run->folder.monitor);
    run->folder.position = run->journal.position;
    run->folder.is_handed_over = false;
    fa_monitor_leave_changed(&run->folder.monitor);
}
