/* One step commits a version: the rename of its file into STATE/models. The ledger, the optimiser's state and
 * the history go to disk before that, and the journal is removed after it, so a crash on either side leaves a
 * whole round. */
#include "server/run/publisher.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/checked.h"
#include "rpc/message.h"
#include "server/run/internal.h"
#include "server/store/delta.h"
#include "server/store/ledger.h"
#include "server/store/link.h"

enum {
    WORTH_PREPARING = 4 << 20, /* bytes of the model */
};

static bool add_event(fa_next_version *next, const Fedagg__Store__Round *record, fa_error *err)
{
    Fedagg__Store__Event event = FEDAGG__STORE__EVENT__INIT;
    event.event_case = FEDAGG__STORE__EVENT__EVENT_ROUND;
    event.round = (Fedagg__Store__Round *)record;
    Fedagg__Store__Event *copy = next->records[next->record_count] = fa_message_copy(&event.base, err);
    next->record_count += copy != NULL;
    return copy != NULL;
}

static void drop_records(fa_next_version *next)
{
    while (next->record_count > 0) {
        fedagg__store__event__free_unpacked(next->records[--next->record_count], NULL);
    }
}

static fa_next_version *begin(fa_run *run, fa_version_source source)
{
    fa_next_version *next = &run->publisher.next;
    next->run = run;
    next->source = source;
    next->schema = run->schema;
    next->round = run->newest->number + 1;
    next->number = source.number > 0 ? source.number : next->round;
    return next;
}

void fa_publisher_clear(fa_run *run)
{
    fa_publisher *self = &run->publisher;
    if (self->next.source.release) {
        self->next.source.release(&self->next);
    }
    fa_publisher_drop_file(run);
    drop_records(&self->next);
    free(self->next.notes);
    fa_version_release(self->next.file);
    self->next = (fa_next_version){0};
    self->has_values = self->has_optimizer_state = false;
    self->records_written = 0;
}

/* ---- The version's temporary file */

/* If the file cannot be created now, the stage step tries again and reports why. */
static void begin_file(fa_run *run, const fa_state *directory, uint64_t number)
{
    fa_next_version *next = &run->publisher.next;
    fa_error ignored;
    if (!next->writer) {
        next->writer = fa_version_writer_create(directory, run->schema, number, &ignored);
    }
}

/* The file must never take room that the round's last updates, or a checkpoint, could need. */
void fa_publisher_prepare_file(fa_run *run)
{
    const fa_state *state = &run->slot->state;
    uint64_t needed = (FA_MAX_BATCH + 1) * run->schema->bytes + run->schema->sum_bytes;
    fa_space disk;
    fa_error ignored;
    if (run->schema->bytes < WORTH_PREPARING || !fa_fs_space(state->models.text, &disk, &ignored) ||
        disk.free < needed) {
        return;
    }
    begin_file(run, state, run->newest->number + 1);
    if (run->publisher.next.writer) {
        fa_version_writer_reserve(run->publisher.next.writer);
    }
}

void fa_publisher_drop_file(fa_run *run)
{
    fa_version_writer_abandon(run->publisher.next.writer);
    run->publisher.next.writer = NULL;
}

/* ---- Build */

bool fa_next_version_add_record(fa_next_version *next, Fedagg__Store__Round *record, fa_error *err)
{
    uint8_t changed[FA_MAX_TENSORS / 8];
    Fedagg__Store__Round whole = *record;
    whole.changed = (ProtobufCBinaryData){fa_divide_up(next->schema->count, 8), changed};
    memset(changed, 0, whole.changed.len);
    for (size_t i = 0; i < next->schema->count; i++) {
        changed[i / 8] |= (uint8_t)((next->notes[i].changed_in == next->number) << i % 8);
    }
    return add_event(next, &whole, err);
}

static bool produce(fa_run *run, fa_next_version *next, const fa_state *directory, fa_error *err)
{
    size_t size = run->schema->count * sizeof *next->notes;
    next->notes = next->notes ? next->notes : malloc(size);
    if (!next->notes) {
        return fa_fail_memory(err);
    }
    memcpy(next->notes, run->newest->notes, size);
    run->publisher.values_digest = (fa_digest){0};
    begin_file(run, directory, next->number);
    return next->source.produce(next, err);
}

const fa_next_version *fa_publisher_build(fa_run *run, fa_version_source source, const fa_state *directory,
                                          fa_error *err)
{
    fa_publisher *self = &run->publisher;
    fa_next_version *next = begin(run, source);
    self->has_values = self->has_values || produce(run, next, directory, err);
    if (self->has_values && next->record_count == 0 && !source.describe(next, err)) {
        drop_records(next);
    }
    return next->record_count > 0 ? next : NULL;
}

/* ---- Stage */

static bool write_records(fa_run *run, fa_error *err)
{
    fa_publisher *self = &run->publisher;
    for (; self->records_written < self->next.record_count; self->records_written++) {
        if (!fa_history_append(&run->history, self->next.records[self->records_written], err)) {
            return false;
        }
    }
    return true;
}

static void save_deltas(fa_next_version *next, const fa_state *state)
{
    fa_error err;
    if (next->schema->delta_bytes > 0 && next->source.save_deltas &&
        !next->source.save_deltas(next, state, &err)) {
        fa_log(FA_LOG_WARNING, "clients will download version %" PRIu64 " whole: %s", next->number,
               err.message);
    }
}

bool fa_publisher_stage(fa_run *run, const fa_state *directory, fa_error *err)
{
    fa_publisher *self = &run->publisher;
    fa_next_version *next = &self->next;
    bool commits = directory == &run->slot->state;
    self->has_optimizer_state =
        self->has_optimizer_state || fa_optimizer_save(run->combiner.optimizer, next->number, err);
    if (!self->has_optimizer_state || (commits && !write_records(run, err))) {
        return false;
    }
    /* A replica may have the delta of a proposal that was withdrawn. */
    if (run->schema->delta_bytes > 0) {
        unlink(fa_delta_path(&run->slot->state, next->number).text);
    }
    next->file = next->writer ? fa_version_complete(directory, run->schema, next->number, next->writer, err)
                              : fa_version_save(directory, run->schema, next->number, err);
    next->writer = NULL;
    if (next->file) {
        self->values_digest = next->file->digest;
        save_deltas(next, &run->slot->state);
    }
    return next->file != NULL;
}

/* ---- Install */

static bool load_values(fa_run *run, const fa_version *wanted, fa_error *err)
{
    if (fa_digest_equal(run->publisher.values_digest, wanted->digest)) {
        return true;
    }
    fa_model *model = NULL;
    fa_version *version = fa_version_open(&run->slot->state, wanted->number, &model, err);
    bool ok = version && fa_schema_replace_values(run->schema, model, err);
    if (ok) {
        run->publisher.values_digest = wanted->digest;
    }
    fa_version_release(version);
    fa_model_free(model);
    return ok;
}

/* The staged ledger is copied, and is removed only once the version is in. A start before that takes the copy
 * for the open round's ledger and cuts it short, which can happen to every replica at once. */
static bool move_in(fa_run *run, const fa_state *directory, fa_error *err)
{
    const fa_state *state = &run->slot->state;
    uint64_t number = run->publisher.next.number;
    bool ok = fa_ledger_copy(directory, state, number, err) && write_records(run, err) &&
              fa_fs_move(fa_model_path(directory, number).text, fa_model_path(state, number).text, err) &&
              fa_fs_sync_directory(state->models.text, err);
    if (ok) {
        unlink(fa_ledger_path(directory, number).text);
    }
    return ok;
}

/* Gives the run the values and the notes that it would have if it had built the version itself. */
static bool read_back(fa_run *run, fa_next_version *next, ProtobufCBinaryData changed, fa_error *err)
{
    fa_version *file = next->file = fa_version_reopen(&run->slot->state, run->schema, next->number, err);
    if (!file || !load_values(run, file, err) ||
        !fa_base_note_peaks(file, run->schema, run->schema->values, err)) {
        return false;
    }
    for (size_t i = 0; i < run->schema->count; i++) {
        bool has_changed = i / 8 >= changed.len || changed.data[i / 8] >> i % 8 & 1;
        file->notes[i].changed_in = has_changed ? next->number : run->newest->notes[i].changed_in;
    }
    return true;
}

static void link_latest(const fa_run *run, uint64_t number)
{
    fa_error err;
    if (!fa_link_set(&run->slot->state, FA_LATEST, number, &err)) {
        fa_log(FA_LOG_WARNING, "%s", err.message);
    }
}

/* The run takes the version's file and its records. */
static void make_newest(fa_run *run, fa_next_version *next)
{
    fa_draw_shuffle(&run->admission.cohort.draw, next->number + 1);
    pthread_mutex_lock(&run->lock);
    fa_version *spent = fa_bases_add(&run->bases, run->newest);
    run->newest = next->file;
    run->publisher.has_round = false;
    run->publisher.supplied = FA_NO_SOURCE;
    run->publisher.stuck = (fa_error){0};
    run->history.intact_bytes = run->history.file.synced;
    if (next->source.announce) {
        next->source.announce(next);
    } else {
        fa_report_version(next->records[0]->round->summary, run);
    }
    for (size_t i = 0; i < next->record_count; i++) {
        fa_history_remember(&run->history, next->records[i]);
    }
    next->record_count = 0;
    next->file = NULL;
    fa_coordinator_advance_and_unlock(run, next->number, next->source.drops_updates);
    fa_version_release(spent);
}

bool fa_publisher_install(fa_run *run, const fa_staged_version *staged, fa_error *err)
{
    fa_next_version *next = &run->publisher.next;
    if (!staged) {
        next->file->notes = next->notes;
        next->notes = NULL;
    } else {
        fa_publisher_clear(run);
        begin(run, (fa_version_source){.number = staged->number});
        if (!add_event(next, staged->record, err) || !move_in(run, staged->directory, err) ||
            !read_back(run, next, staged->record->changed, err)) {
            return fa_fail_within(err, "cannot install version %" PRIu64, staged->number);
        }
    }
    link_latest(run, next->number);
    fa_combiner_begin_round(&run->combiner);
    fa_journal_begin_round(&run->journal, next->number + 1);
    make_newest(run, next);

    /* The next round is open, so no client waits for the rest. */
    fa_journal_discard(&run->journal, next->number + 1, 0);
    fa_run_drop_stale_uploads(run);
    if (next->source.settle) {
        next->source.settle(next, NULL);
    }
    fa_publisher_clear(run);
    return true;
}

/* ---- The three steps in turn */

/* A source that has been supplied takes the place of the usual one. */
static fa_next_version *take_round(fa_run *run, fa_version_source usual)
{
    fa_publisher *self = &run->publisher;
    pthread_mutex_lock(&run->lock);
    self->has_round = true;
    fa_version_source source = self->supplied.produce ? self->supplied : usual;
    pthread_mutex_unlock(&run->lock);
    return begin(run, source);
}

static void note_stuck(fa_run *run, fa_error *err)
{
    fa_fail(err, FA_STORAGE_FAILED, "the server cannot publish version %" PRIu64 ": %s",
            run->publisher.next.number, err->message);
    pthread_mutex_lock(&run->lock);
    bool is_news = strcmp(run->publisher.stuck.message, err->message) != 0;
    run->publisher.stuck = *err;
    pthread_mutex_unlock(&run->lock);
    if (is_news) {
        fa_log(FA_LOG_ERROR, "%s; it keeps trying", err->message);
    }
}

bool fa_publish(fa_run *run, fa_version_source source, fa_error *err)
{
    fa_next_version *next = take_round(run, source);
    if (!next->source.produce || (next->source.is_ready && !next->source.is_ready(next))) {
        return true;
    }
    if (fa_controller_mend_file(run, err) && fa_publisher_build(run, next->source, &run->slot->state, err) &&
        fa_publisher_stage(run, &run->slot->state, err)) {
        return fa_publisher_install(run, NULL, err);
    }
    /* The disk may be full. The values stay in memory, and the next attempt writes all of them again. */
    fa_publisher_drop_file(run);
    if (!run->host->failed) {
        note_stuck(run, err);
    }
    fa_publisher_refuse(run, err);
    return false;
}

void fa_publisher_refuse(fa_run *run, const fa_error *why)
{
    fa_next_version *next = take_round(run, run->publisher.next.source);
    if (next->source.settle) {
        next->source.settle(next, why);
    }
}

void fa_publisher_supply(fa_run *run, fa_version_source source)
{
    pthread_mutex_lock(&run->lock);
    run->publisher.supplied = source;
    if (run->publisher.has_round) {
        fa_fold_worker_close_round(&run->fold_worker);
    }
    fa_coordinator_discard_and_unlock(run);
}

bool fa_publisher_has_round(fa_run *run)
{
    pthread_mutex_lock(&run->lock);
    bool has_round = run->publisher.has_round;
    pthread_mutex_unlock(&run->lock);
    return has_round;
}

bool fa_run_is_stuck(fa_run *run, fa_error *why)
{
    pthread_mutex_lock(&run->lock);
    bool is_stuck = run->publisher.stuck.code != FA_OK;
    if (is_stuck) {
        *why = run->publisher.stuck;
    }
    pthread_mutex_unlock(&run->lock);
    return is_stuck;
}

/* ---- Starting, undoing and stopping */

void fa_publisher_start(fa_run *run)
{
    run->publisher.values_digest = run->newest->digest;
    link_latest(run, run->newest->number);
}

bool fa_publisher_restore_values(fa_run *run, fa_error *err)
{
    return load_values(run, run->newest, err);
}

bool fa_publisher_restore_optimizer(fa_run *run, bool is_stale, fa_error *err)
{
    fa_optimizer *optimizer = run->combiner.optimizer;
    uint64_t newest = run->newest->number;
    fa_optimizer_count_from(optimizer, newest, fa_controls_steps(run->controller.controls, newest));
    return !is_stale || fa_optimizer_restore(optimizer, newest, run->schema->values, err);
}

void fa_publisher_close(fa_run *run)
{
    if (run->publisher.supplied.produce) {
        begin(run, run->publisher.supplied);
    }
    fa_publisher_clear(run);
}
