/* Loads, starts and frees a run. */
#include <inttypes.h>
#include <stdlib.h>

#include "rpc/event.h"
#include "server/run/internal.h"
#include "server/run/journal/replay.h"

static const fa_collection plain_collection = {0};

fa_run *fa_run_load(fa_run_slot *slot, fa_error *err)
{
    return fa_run_load_with(slot, slot->config, err);
}

fa_run *fa_run_load_with(fa_run_slot *slot, const fa_run_options *options, fa_error *err)
{
    fa_run *run = calloc(1, sizeof *run);
    if (!run) {
        fa_fail_memory(err);
        return NULL;
    }
    run->slot = slot;
    run->host = slot->host;
    run->topology = slot->host->topology;
    run->collection = &plain_collection;
    run->options = *options;
    run->staging.budget = slot->budget;
    run->staging.directory = slot->state.journal;
    run->staging.durable = slot->config->durability == FA_DURABLE_UPDATE;
    pthread_mutex_init(&run->lock, NULL);
    fa_journal_init(&run->journal, &slot->state, &run->staging);
    fa_history_init(&run->history, &slot->state);
    fa_evaluation_log_init(&run->evaluation_log, &slot->state);
    fa_resumable_init(&run->resumable_uploads);
    fa_cohort_worker_init(&run->cohort_worker, &slot->state);
    fa_worker_init(&run->commit_worker.worker);
    fa_worker_init(&run->fold_worker.worker);
    fa_worker_init(&run->evaluation_worker.worker);
    run->commit_worker.submitted = FA_QUEUE_OF(fa_staged_update, &run->commit_worker.worker);
    run->fold_worker.stored = FA_QUEUE_OF(fa_staged_update, &run->fold_worker.worker);
    run->fold_worker.commands = FA_QUEUE_OF(fa_admin_command, &run->fold_worker.worker);
    run->evaluation_worker.reports = FA_QUEUE_OF(fa_report, &run->evaluation_worker.worker);
    if (!fa_recover(run, err)) {
        fa_run_free(run);
        return NULL;
    }
    return run;
}

static void on_alarm(evutil_socket_t unused, short what, void *run)
{
    (void)unused, (void)what;
    fa_coordinator_send(run, FA_EVENT_TICK);
}

bool fa_run_resume(fa_run *run, fa_error *err)
{
    const fa_state *state = &run->slot->state;
    run->alarm = evtimer_new(run->host->loop, on_alarm, run);
    if (!run->alarm) {
        return fa_fail_memory(err);
    }
    /* A killed process may have left the newest version's name in memory only. */
    if (!fa_fs_sync_directory(state->models.text, err) ||
        !fa_evaluation_log_resume(&run->evaluation_log, err) || !fa_history_resume(&run->history, err) ||
        !fa_controller_resume(run, err) || !fa_journal_resume(&run->journal, &run->checkpointed, err)) {
        return false;
    }
    fa_sweep(&state->root, fa_is_temp_file, NULL);
    fa_sweep(&state->models, fa_is_temp_file, NULL);
    fa_publisher_start(run);
    fa_run_log_start(run);
    run->fold_worker.position = run->journal.position;
    fa_coordinator_send(run, FA_EVENT_TICK);
    return true;
}

/* A start may change what an admin may change, and must pass the same checks. */
static bool check_options(const fa_run *run, fa_error *err)
{
    const fa_round *round = &run->round;
    return round->state == FA_ROUND_FINISHED ||
           (fa_controller_check_open_round(run, &run->options, err) &&
            (round->ending != FA_ENDING_EARLY || run->collection->check_close ||
             fa_controller_check_early_close(run, err))) ||
           fa_fail_within(err, "these options do not fit round %" PRIu64 ", which is under way",
                          round->version + 1);
}

bool fa_run_start(fa_run *run, fa_error *err)
{
    fa_public_options_describe(&run->settings, &run->options);
    return check_options(run, err) && fa_run_check_room_to_start(run, err) && fa_run_resume(run, err) &&
           fa_timers_start(run, err) && fa_fold_worker_start(run, err) &&
           (!run->collection->start || run->collection->start(run, err)) &&
           (!run->topology->start || run->topology->start(run, err));
}

/* The main thread may be inside the alarm's callback. event_free waits for that, and the callback must not
 * set the alarm again meanwhile. */
static void free_alarm(fa_run *run)
{
    pthread_mutex_lock(&run->lock);
    struct event *alarm = run->alarm;
    run->alarm = NULL;
    pthread_mutex_unlock(&run->lock);
    fa_event_free(alarm);
}

void fa_run_free(fa_run *run)
{
    if (!run) {
        return;
    }
    free_alarm(run);
    fa_timers_stop(run);
    if (run->collection->stop) {
        run->collection->stop(run);
    }
    fa_worker_stop(&run->commit_worker.worker);
    fa_worker_stop(&run->fold_worker.worker);
    fa_worker_stop(&run->evaluation_worker.worker);
    fa_cohort_worker_stop(&run->cohort_worker);
    fa_resumable_close(&run->resumable_uploads);

    fa_publisher_close(run);
    fa_release_clear(&run->schedule.task);
    fa_controller_clear(&run->controller);
    fa_combiner_close(&run->combiner);
    if (run->collection->clear) {
        run->collection->clear(run);
    }
    fa_history_close(&run->history);
    fa_evaluation_log_close(&run->evaluation_log);
    fa_evaluations_clear(&run->evaluations);
    fa_admission_clear(&run->admission);
    fa_journal_close(&run->journal);
    fa_bases_close(&run->bases);
    fa_version_release(run->newest);
    fa_round_clear(&run->writable_round);
    fa_schema_free(run->schema);
    free(run);
}

const fa_run_options *fa_run_options_of(const fa_run *run)
{
    return &run->options;
}

const fa_schema *fa_run_schema(const fa_run *run)
{
    return run->schema;
}

fa_staging *fa_run_staging(fa_run *run)
{
    return &run->staging;
}

fa_resumable_uploads *fa_run_resumable_uploads(fa_run *run)
{
    return &run->resumable_uploads;
}
