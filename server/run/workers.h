/* An update passes through two threads. The commit worker appends all the updates that were
 * submitted during its last sync to the journal, as one group. The fold worker adds them to the sums in
 * batches, saves checkpoints, carries out admins' commands, and gives each closed round to the topology.
 *
 * Neither step waits for the other thread, so a simulation can call the steps itself, in any order. */
#pragma once

#include "server/run/batch.h"
#include "server/run/journal/journal.h"
#include "server/run/operations.h"

typedef struct {
    fa_worker worker;
    fa_queue submitted;
    atomic_bool room_wanted;
} fa_commit_worker;

typedef struct {
    /* The worker's monitor guards these. */
    fa_worker worker;
    fa_queue stored, commands;
    uint64_t memory;   /* The bytes that the updates in `stored` occupy. */
    size_t filed;      /* How many of them are only in files. */
    size_t sparse;     /* How many of them are in memory, and gain by a sweep. */
    uint64_t since;    /* When the oldest of them was queued. */
    uint64_t position; /* The journal position of the last update that was taken. */
    fa_mark mark;      /* Where a checkpoint is wanted, if `has_mark`. */
    bool has_mark, hurried, closing, is_handed_over;

    /* Only the worker uses these. They are the times of its next task, attempt to publish, and rest. */
    uint64_t wake_at, retry_at, rest_at;
    bool commands_wait;      /* Commands wait until the round has been published. */
    fa_batch batch;          /* It is empty between tasks, unless it waits for the closing pass. */
    uint64_t prepared_round; /* The last round whose version's file was prepared. */
} fa_fold_worker;

uint64_t fa_commit_worker_step(void *context);
/* Does one task, and returns whether any was due. */
bool fa_fold_worker_step(fa_run *run);

/* ---- Any thread may call these. */

bool fa_run_takes_checkpoints(const fa_run *run);
bool fa_fold_worker_start(fa_run *run, fa_error *err);
void fa_fold_worker_submit(fa_fold_worker *self, fa_staged_update *update);
/* Asks for a checkpoint once the updates up to the mark have been folded. */
void fa_fold_worker_mark(fa_fold_worker *self, const fa_mark *mark);
bool fa_fold_worker_has_mark(fa_fold_worker *self);
void fa_fold_worker_close_round(fa_fold_worker *self);
