/* A run's beginning and end. */
#include <inttypes.h>
#include <stdlib.h>

#include "core/checked.h"
#include "server/relay/following.h"
#include "server/run/internal.h"
#include "server/run/journal/replay.h"

fa_run *fa_run_load(fa_host *host, fa_error *err)
{
    return fa_run_load_with(host, host->config, err);
}

fa_run *fa_run_load_with(fa_host *host, const fa_config *config, fa_error *err)
{
    fa_run *run = calloc(1, sizeof *run);
    if (!run) {
        fa_fail_memory(err);
        return NULL;
    }
    run->host = host;
    run->config = *config;
    run->staging.budget = host->budget;
    run->staging.directory = host->state.journal;
    run->staging.durable = host->config->durability == FA_DURABLE_UPDATE;
    pthread_mutex_init(&run->lock, NULL);
    fa_roster_init(&run->round.roster);
    fa_journal_init(&run->journal, &host->state, &run->staging);
    run->journal.needs_witness = !host->liaison; /* a replica has etcd for that */
    fa_history_init(&run->history, &host->state);
    fa_evaluation_log_init(&run->evaluations, &host->state);
    fa_parking_init(&run->parking);
    fa_gate_init(run);
    fa_steward_init(&run->steward, &host->state);
    fa_monitor_init(&run->committer.monitor);
    fa_monitor_init(&run->folder.monitor);
    fa_monitor_init(&run->curator.monitor);
    STAILQ_INIT(&run->committer.offered);
    STAILQ_INIT(&run->folder.stored);
    STAILQ_INIT(&run->folder.orders);
    STAILQ_INIT(&run->curator.reports);
    STAILQ_INIT(&run->replica.orders);
    STAILQ_INIT(&run->replica.reports);
    if (!fa_recover(run, err)) {
        fa_run_free(run);
        return NULL;
    }
    return run;
}

bool fa_run_resume(fa_run *run, fa_error *err)
{
    const fa_state *state = &run->host->state;
    run->alarm = evtimer_new(run->host->loop, fa_coordinator_tick, run);
    if (!run->alarm) {
        return fa_fail_memory(err);
    }
    /* A killed process may have left the newest version's name in memory only. */
    if (!fa_fs_sync_directory(state->models.text, err) || !fa_evaluation_log_resume(&run->evaluations, err) ||
        !fa_history_resume(&run->history, err) || !fa_controller_resume(run, err) ||
        !fa_journal_resume(&run->journal, &run->checkpointed, err)) {
        return false;
    }
    fa_sweep(&state->root, fa_is_draft, NULL);
    fa_sweep(&state->models, fa_is_draft, NULL);
    fa_publish_link(run, run->newest->number);
    fa_report_start(run);
    run->folder.position = run->journal.position;
    fa_coordinator_tick(-1, 0, run);
    return true;
}

/* A start may change what an admin may change, and must pass the same checks. */
static bool check_options(const fa_run *run, fa_error *err)
{
    const fa_round *round = &run->round;
    fa_config as_closed = run->config;
    as_closed.min_clients = fa_min(round->tally.accepted, as_closed.min_clients);
    return round->state == FA_ROUND_FINISHED ||
           (fa_run_check_open_round(run, &run->config, err) &&
            (round->ending != FA_ENDING_EARLY || fa_controller_check(run, &as_closed, err))) ||
           fa_fail_within(err, "these options do not fit round %" PRIu64 ", which is under way",
                          round->version + 1);
}

bool fa_run_start(fa_run *run, fa_error *err)
{
    fa_terms_describe(&run->settings, &run->config);
    return check_options(run, err) && fa_run_check_room_to_start(run, err) && fa_run_resume(run, err) &&
           fa_timers_start(run, err) && fa_steward_start(run, err) &&
           fa_thread_start(&run->folder.thread, "fedagg-fold", fa_folder_main, run, err) &&
           (run->host->liaison ||
            (fa_thread_start(&run->curator.thread, "fedagg-curate", fa_curator_main, run, err) &&
             fa_thread_start(&run->committer.thread, "fedagg-commit", fa_committer_main, run, err)));
}

void fa_run_free(fa_run *run)
{
    if (!run) {
        return;
    }
    fa_timers_stop(run);
    fa_committer_stop(&run->committer);
    fa_folder_stop(&run->folder);
    fa_curator_stop(&run->curator);
    fa_steward_stop(&run->steward);
    fa_parking_close(&run->parking);
    if (run->alarm) {
        event_free(run->alarm);
    }
    fa_publication_clear(&run->publication);
    fa_following_free(run->following);
    fa_controller_clear(&run->controller);
    fa_combiner_close(&run->combiner);
    fa_history_close(&run->history);
    fa_evaluation_log_close(&run->evaluations);
    fa_jury_clear(&run->jury);
    fa_gate_clear(&run->gate);
    fa_journal_close(&run->journal);
    fa_bases_close(&run->bases);
    fa_version_release(run->newest);
    fa_round_clear(&run->round);
    fa_schema_free(run->schema);
    free(run);
}

const fa_config *fa_run_config(const fa_run *run)
{
    return &run->config;
}

const fa_schema *fa_run_schema(const fa_run *run)
{
    return run->schema;
}

fa_staging *fa_run_staging(fa_run *run)
{
    return &run->staging;
}

fa_parking *fa_run_parking(fa_run *run)
{
    return &run->parking;
}
