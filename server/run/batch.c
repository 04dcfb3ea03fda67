#include "server/run/batch.h"

#include <errno.h>

#include "core/clock.h"
#include "server/run/activity.h"
#include "server/run/internal.h"

typedef bool combiner_step(fa_combiner *combiner, fa_staged_update *const *batch, size_t count,
                           fa_error *err);

typedef struct {
    uint64_t wall, cpu;
} clock_reading;

static clock_reading read_clocks(const fa_run *run)
{
    return (clock_reading){fa_now(), fa_engine_cpu(run->combiner.engine)};
}

static void add_time(const fa_run *run, fa_batch *batch, clock_reading start, double share)
{
    clock_reading end = read_clocks(run);
    batch->work.wall += (uint64_t)((double)(end.wall - start.wall) * share);
    batch->work.cpu += (uint64_t)((double)(end.cpu - start.cpu) * share);
}

static void fail_to_read(fa_run *run, fa_error *err)
{
    fa_fail_within(err, "an accepted update cannot be read back");
    fa_host_fail(run->host, err);
}

static void give_to_combiner(fa_run *run, fa_batch *batch, combiner_step *step)
{
    clock_reading start = read_clocks(run);
    batch->work = (fa_shared_work){.meter = run->host->meter,
                                   .call = "Push",
                                   .phase = "Fold",
                                   .op = FA_OP_FEDAVG,
                                   .started = start.wall};
    fa_error err;
    if (!run->host->failed && !step(&run->combiner, batch->updates, batch->count, &err)) {
        fail_to_read(run, &err);
    }
    add_time(run, batch, start, 1);
}

/* Ends the pushes' requests, so their costs are visible before the version is. */
static void charge(fa_run *run, fa_batch *batch)
{
    fa_share shares[FA_MAX_SWEEP];
    for (size_t k = 0; k < batch->count; k++) {
        while (sem_wait(&batch->updates[k]->released) != 0 && errno == EINTR) {
        }
        shares[k] = (fa_share){batch->updates[k]->request, batch->updates[k]->elements};
    }
    fa_charge_shared(&batch->work, shares, batch->count);
    if (!run->host->failed) {
        fa_activity_note_fold(run->slot->activity, batch->updates, batch->count, batch->work.wall);
    }
    for (size_t k = 0; k < batch->count; k++) {
        fa_request_free(batch->updates[k]->request);
    }
    batch->is_deferred = false;
}

void fa_batch_fold(fa_run *run, fa_batch *batch)
{
    give_to_combiner(run, batch, fa_combiner_add);
    charge(run, batch);
}

void fa_batch_defer(fa_run *run, fa_batch *batch)
{
    give_to_combiner(run, batch, fa_combiner_defer);
    batch->is_deferred = true;
}

bool fa_batch_finish_round(fa_run *run, fa_batch *last, fa_closing_target *target, fa_error *err)
{
    clock_reading start = read_clocks(run);
    bool ok = fa_combiner_finish(&run->combiner, &run->round.tally, target, err);
    if (last->is_deferred) {
        add_time(run, last, start, target->fold_share);
        if (!ok) {
            fail_to_read(run, err);
        }
        charge(run, last);
    }
    return ok;
}

void fa_batch_retire(fa_run *run, fa_batch *batch, bool is_published)
{
    if (batch->is_deferred) { /* the run is stopping, with its round unpublished */
        charge(run, batch);
    }
    bool keeps_files = !is_published && (run->staging.durable || run->combiner.rule->buffers_updates);
    for (size_t k = 0; k < batch->count; k++) {
        fa_payload_file file;
        fa_error err;
        if (!fa_combiner_retire(&run->combiner, batch->updates[k], &file, &err)) {
            fa_host_fail(run->host, &err);
        }
        if (!keeps_files) {
            fa_payload_remove(&run->staging, file);
        } else if (!fa_journal_keep(&run->journal, file, &err)) {
            fa_budget_return_disk(run->slot->budget, file.bytes); /* the next start removes it */
        }
    }
    batch->count = 0;
}
