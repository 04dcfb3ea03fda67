#include "server/run/journal/journal.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "core/checked.h"
#include "core/grow.h"
#include "core/log.h"
#include "server/store/high_water_mark.h"

typedef struct {
    const fa_path *directory;
    uint64_t bytes;
} usage;

static bool add_size(void *context, const char *name, fa_error *err)
{
    (void)err;
    usage *used = context;
    struct stat status;
    if (stat(fa_path_of("%s/%s", used->directory->text, name).text, &status) == 0) {
        used->bytes += (uint64_t)status.st_size;
    }
    return true;
}

bool fa_journal_space(const fa_state *state, fa_space *space, fa_error *err)
{
    usage used = {&state->journal};
    if (!fa_fs_space(state->root.text, space, err) ||
        (!fa_fs_list(state->journal.text, add_size, &used, err) && err->code != FA_NOT_FOUND)) {
        return false;
    }
    space->free += fa_min(used.bytes, space->size - space->free);
    return true;
}

void fa_journal_init(fa_journal *journal, const fa_state *state, fa_staging *staging)
{
    *journal = (fa_journal){.state = state,
                            .staging = staging,
                            .ledger = FA_RECORDS_CLOSED,
                            .segment = FA_RECORDS_CLOSED,
                            .needs_high_water_mark = true,
                            .high_water_mark = -1};
    pthread_mutex_init(&journal->lock, NULL);
}

void fa_journal_close(fa_journal *journal)
{
    fa_records_close(&journal->ledger);
    fa_records_close(&journal->segment);
    fa_fs_close(journal->high_water_mark);
    free(journal->kept);
    free(journal->left_out);
}

static void begin_segment(fa_journal *journal, uint64_t number)
{
    fa_records_close(&journal->segment);
    journal->segment_number = number;
    journal->segment_is_listed = false;
    journal->bytes_since_cut = 0;
}

void fa_journal_begin_round(fa_journal *journal, uint64_t round)
{
    pthread_mutex_lock(&journal->lock);
    fa_records_close(&journal->ledger);
    journal->round = round;
    journal->position = 0;
    journal->ledger_is_listed = false;
    begin_segment(journal, 0);
    pthread_mutex_unlock(&journal->lock);
}

static bool open_files(fa_journal *journal, fa_error *err)
{
    const fa_state *state = journal->state;
    if (journal->ledger.fd < 0) {
        fa_path path = fa_ledger_path(state, journal->round);
        if (!fa_records_open(&journal->ledger, &path, state->salt, 0, err)) {
            return false;
        }
    }
    if (journal->segment.fd >= 0 || !journal->staging->durable) {
        return true;
    }
    fa_path path = fa_segment_path(state, journal->round, journal->segment_number);
    return fa_records_open(&journal->segment, &path, state->salt, 0, err);
}

/* A record must never reach the disk before the name of the file that it refers to. */
static bool list_new_files(fa_journal *journal, uint64_t file_bytes, fa_error *err)
{
    if (journal->segment_is_listed && file_bytes == 0) {
        return true;
    }
    journal->segment_is_listed = fa_fs_sync_directory(journal->state->journal.text, err);
    return journal->segment_is_listed;
}

static bool write_group(fa_journal *journal, fa_update_queue *group, fa_error *err)
{
    fa_records *segment = journal->staging->durable ? &journal->segment : NULL;
    uint64_t file_bytes = 0;
    fa_staged_update *update;
    STAILQ_FOREACH(update, group, link)
    {
        file_bytes += update->stage.file.bytes;
    }
    if (segment && !list_new_files(journal, file_bytes, err)) {
        return false;
    }
    uint64_t position = journal->position;
    uint64_t start = journal->segment.size;
    STAILQ_FOREACH(update, group, link)
    {
        if (!fa_update_write(update, ++position, &journal->ledger, segment, err)) {
            return false;
        }
    }
    if (segment) {
        if (!fa_records_commit(segment, err)) {
            return false;
        }
        if (journal->needs_high_water_mark) {
            fa_high_water_mark_note(journal->high_water_mark, journal->state, journal->round, position);
        }
    }
    journal->position = position;
    journal->bytes_since_cut += file_bytes + journal->segment.size - start;
    return true;
}

void fa_journal_abandon(fa_journal *journal, fa_update_queue *group)
{
    fa_staged_update *update;
    STAILQ_FOREACH(update, group, link)
    {
        fa_budget_return_disk(journal->staging->budget, update->stage.file.bytes);
        update->stage.file = (fa_payload_file){0};
    }
}

static bool retract(fa_journal *journal, fa_update_queue *group)
{
    journal->position = journal->before.position;
    journal->bytes_since_cut = journal->before.bytes_since_cut;
    fa_records_rewind(&journal->ledger, journal->before.ledger_size);
    bool is_gone =
        !journal->staging->durable || fa_records_rewind(&journal->segment, journal->before.segment_size);
    if (!is_gone) {
        fa_journal_abandon(journal, group);
    }
    return is_gone;
}

bool fa_journal_append(fa_journal *journal, fa_update_queue *group, fa_error *err)
{
    pthread_mutex_lock(&journal->lock);
    bool ok = open_files(journal, err);
    journal->before.position = journal->position;
    journal->before.ledger_size = journal->ledger.size;
    journal->before.segment_size = journal->segment.size;
    journal->before.bytes_since_cut = journal->bytes_since_cut;
    if (ok && !write_group(journal, group, err)) {
        ok = false;
        retract(journal, group);
    }
    pthread_mutex_unlock(&journal->lock);
    return ok;
}

bool fa_journal_retract(fa_journal *journal, fa_update_queue *group)
{
    pthread_mutex_lock(&journal->lock);
    bool is_gone = retract(journal, group);
    pthread_mutex_unlock(&journal->lock);
    return is_gone;
}

static bool sync_ledger(fa_journal *journal, fa_error *err)
{
    if (!fa_records_sync(&journal->ledger, err)) {
        return false;
    }
    journal->ledger_is_listed =
        journal->ledger_is_listed || fa_fs_sync_directory(journal->state->rounds.text, err);
    return journal->ledger_is_listed;
}

static bool cut(fa_journal *journal, fa_mark *mark)
{
    fa_error err;
    if (!sync_ledger(journal, &err) ||
        (journal->segment.fd >= 0 && !fa_records_flush(&journal->segment, &err))) {
        fa_log_limited(FA_LOG_WARNING, "cannot begin a checkpoint: %s", err.message);
        return false;
    }
    /* Segments are numbered without gaps, and the name of an empty one may not be on disk. */
    begin_segment(journal, journal->segment_number + (journal->segment.size > 0));
    *mark = (fa_mark){journal->round, journal->position, journal->ledger.size, journal->segment_number};
    return true;
}

bool fa_journal_cut(fa_journal *journal, uint64_t threshold, bool forced, fa_mark *mark)
{
    pthread_mutex_lock(&journal->lock);
    bool due = journal->staging->durable && journal->position > 0 &&
               (forced || journal->bytes_since_cut >= threshold);
    due = due && cut(journal, mark);
    pthread_mutex_unlock(&journal->lock);
    return due;
}

bool fa_journal_end_round(fa_journal *journal, uint64_t *ledger_bytes, fa_error *err)
{
    pthread_mutex_lock(&journal->lock);
    bool ok = journal->ledger.fd < 0 || sync_ledger(journal, err);
    *ledger_bytes = journal->ledger.size;
    pthread_mutex_unlock(&journal->lock);
    return ok;
}

typedef struct {
    fa_update_filter *counts;
    void *context;
    fa_records copy;
} filtering;

static bool copy_entry(void *context, const fa_ledger_entry *entry, fa_error *err)
{
    filtering *self = context;
    fa_stored_entry stored;
    fa_entry_describe(&entry->meta, entry->elapsed, &stored);
    stored.message.position = entry->position;
    return !self->counts(self->context, &entry->meta) ||
           fa_records_append_message(&self->copy, &stored.message.base, err);
}

/* The copy stays open as the ledger, so nothing can fail between the rename and the switch. It is made in the
 * journal's directory, where a start removes such files. Nobody else uses the ledger of a closed round. */
bool fa_journal_filter_ledger(fa_journal *journal, fa_update_filter *counts, void *context, uint64_t *bytes,
                              fa_error *err)
{
    const fa_state *state = journal->state;
    fa_path path = fa_ledger_path(state, journal->round);
    fa_path temporary =
        fa_path_of("%s/%" PRIu64 ".ledger" FA_TEMP_FILE_SUFFIX, state->journal.text, journal->round);
    filtering self = {counts, context, FA_RECORDS_CLOSED};
    if (!fa_journal_end_round(journal, bytes, err) ||
        !fa_records_open(&self.copy, &temporary, state->salt, 0, err) ||
        !fa_ledger_read(&path, state->salt, journal->round, *bytes, copy_entry, &self, err) ||
        !fa_records_sync(&self.copy, err) || !fa_fs_move(temporary.text, path.text, err)) {
        fa_records_close(&self.copy);
        return false;
    }
    self.copy.path = path;
    pthread_mutex_lock(&journal->lock);
    fa_records_close(&journal->ledger);
    journal->ledger = self.copy;
    journal->ledger_is_listed = false;
    pthread_mutex_unlock(&journal->lock);
    *bytes = self.copy.size;
    return true;
}

bool fa_journal_keep(fa_journal *journal, fa_payload_file file, fa_error *err)
{
    if (file.number == 0) {
        return true;
    }
    if (!FA_GROW(journal->kept, journal->kept_count, journal->kept_capacity, err)) {
        return false;
    }
    journal->kept[journal->kept_count++] = file;
    return true;
}

static bool is_before(const void *context, const char *name)
{
    const fa_mark *mark = context;
    uint64_t round;
    uint64_t segment;
    if (fa_parse_segment_name(name, &round, &segment)) {
        return round < mark->round || (round == mark->round && segment < mark->segment);
    }
    return strcmp(fa_parse_file_number(name, &round), ".checkpoint") == 0 && round < mark->round;
}

void fa_journal_discard(fa_journal *journal, uint64_t round, uint64_t segment)
{
    for (size_t i = 0; i < journal->kept_count; i++) {
        fa_payload_remove(journal->staging, journal->kept[i]);
    }
    journal->kept_count = 0;
    fa_journal_sweep(journal, &(fa_mark){.round = round, .segment = segment});
}

void fa_journal_sweep(const fa_journal *journal, const fa_mark *mark)
{
    fa_sweep(&journal->state->journal, is_before, mark);
}
