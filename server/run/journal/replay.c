#include "server/run/journal/replay.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "core/checked.h"
#include "core/compare.h"
#include "core/grow.h"
#include "server/store/high_water_mark.h"

typedef struct {
    fa_mark at;             /* the last update and segment that were read */
    uint64_t segment_bytes; /* that are intact, in that segment */
    bool any_segment;
    fa_journal_visitor *visit;
    void *context;
} replay;

static bool visit_update(void *context, void **message, fa_error *err)
{
    replay *self = context;
    const Fedagg__Store__Update *stored = *message;
    fa_ledger_entry entry;
    return fa_entry_read(stored->entry, self->at.round, &entry, err) &&
           (entry.position == ++self->at.position ||
            fa_fail(err, FA_CORRUPT, "the journal is corrupt: update %" PRIu64 " of the round is missing",
                    self->at.position)) &&
           self->visit(self->context, stored, &entry, err);
}

/* Finds one past the number of the round's last segment. */
static bool count_segments(void *context, const char *name, fa_error *err)
{
    (void)err;
    fa_mark *end = context;
    uint64_t round;
    uint64_t segment;
    if (fa_parse_segment_name(name, &round, &segment) && round == end->round) {
        end->segment = fa_max(end->segment, segment + 1);
    }
    return true;
}

static bool replay_segments(const fa_state *state, replay *self, fa_error *err)
{
    fa_mark end = self->at;
    if (!fa_fs_list(state->journal.text, count_segments, &end, err)) {
        return false;
    }
    for (uint64_t segment = self->at.segment; segment < end.segment; segment++) {
        fa_path path = fa_segment_path(state, self->at.round, segment);
        fa_records_reading reading = {.salt = state->salt,
                                      .type = &fedagg__store__update__descriptor,
                                      .visit_message = visit_update,
                                      .context = self};
        if (!fa_records_read(&path, &reading, err)) {
            return false;
        }
        self->any_segment = true;
        self->at.segment = segment;
        self->segment_bytes = reading.size;
    }
    return true;
}

bool fa_journal_replay(const fa_journal *journal, const fa_mark *from, fa_journal_visitor *visit,
                       void *context, fa_error *err)
{
    replay self = {.at = *from, .visit = visit, .context = context};
    return replay_segments(journal->state, &self, err) &&
           fa_high_water_mark_check(journal->state, from->round, self.at.position, err);
}

bool fa_journal_leave_out(fa_journal *journal, uint64_t position, fa_error *err)
{
    if (!FA_RESIZE(journal->left_out, journal->left_out_count + 1, err)) {
        return false;
    }
    journal->left_out[journal->left_out_count++] = position;
    return true;
}

static bool is_left_out(const fa_journal *journal, uint64_t position)
{
    for (size_t i = 0; i < journal->left_out_count; i++) {
        if (journal->left_out[i] == position) {
            return true;
        }
    }
    return false;
}

static bool enter_again(void *context, const Fedagg__Store__Update *stored, const fa_ledger_entry *entry,
                        fa_error *err)
{
    fa_journal *journal = context;
    journal->bytes_since_cut += entry->meta.payload_bytes;
    Fedagg__Store__Entry entered = *stored->entry;
    entered.weight = is_left_out(journal, entry->position) ? 0 : entered.weight;
    return fa_records_append_message(&journal->ledger, &entered.base, err);
}

static int compare_files(const void *left, const void *right)
{
    return FA_COMPARE(((const fa_payload_file *)left)->number, ((const fa_payload_file *)right)->number);
}

static bool is_stray(const void *context, const char *name)
{
    const fa_journal *journal = context;
    fa_payload_file file = {0};
    if (strcmp(fa_parse_file_number(name, &file.number), FA_PAYLOAD_SUFFIX) != 0) {
        return fa_is_temp_file(NULL, name);
    }
    return journal->kept_count == 0 ||
           !bsearch(&file, journal->kept, journal->kept_count, sizeof file, compare_files);
}

static void remove_strays(fa_journal *journal, const fa_mark *from)
{
    if (journal->kept_count > 0) {
        qsort(journal->kept, journal->kept_count, sizeof *journal->kept, compare_files);
        journal->staging->last_file = journal->kept[journal->kept_count - 1].number;
    }
    fa_sweep(&journal->state->journal, is_stray, journal);
    fa_journal_sweep(journal, from);
}

/* With no checkpoints, the payloads of an earlier start stay until the round closes. If they were charged to
 * the budget meanwhile, they could keep out the very updates that would close it. */
static void exempt_kept_files(fa_journal *journal)
{
    for (size_t i = 0; i < journal->kept_count; i++) {
        fa_budget_return_disk(journal->staging->budget, journal->kept[i].bytes);
        journal->kept[i].bytes = 0;
    }
}

bool fa_journal_resume(fa_journal *journal, const fa_mark *from, fa_error *err)
{
    const fa_state *state = journal->state;
    fa_journal_begin_round(journal, from->round);
    fa_path path = fa_ledger_path(state, from->round);
    replay self = {.at = *from, .visit = enter_again, .context = journal};
    if (!fa_records_open(&journal->ledger, &path, state->salt, from->ledger_bytes, err) ||
        !replay_segments(state, &self, err)) {
        return false;
    }
    journal->position = self.at.position;
    journal->segment_number = self.at.segment;
    /* What a killed process wrote may be only in memory, and its receipts are about to be repeatable. */
    path = fa_segment_path(state, from->round, self.at.segment);
    if ((self.any_segment &&
         !fa_records_resume(&journal->segment, &path, state->salt, self.segment_bytes, err)) ||
        !fa_fs_sync_directory(state->journal.text, err)) {
        return false;
    }
    journal->high_water_mark = journal->needs_high_water_mark ? fa_high_water_mark_open(state, err) : -1;
    if (journal->needs_high_water_mark && journal->high_water_mark < 0) {
        return false;
    }
    remove_strays(journal, from);
    if (!journal->staging->durable) {
        exempt_kept_files(journal);
    }
    return true;
}

/* ---- Trimming */

typedef struct {
    fa_records_reading reading;
    uint64_t updates, cut_at;
} trimming;

static bool find_cut(void *context, void **message, fa_error *err)
{
    (void)err;
    trimming *self = context;
    const Fedagg__Store__Update *stored = *message;
    if (stored->entry && stored->entry->position > self->updates) {
        self->cut_at = fa_min(self->cut_at, self->reading.offset);
    }
    return true;
}

/* What is to go is never more than the last group, and so lies in the last segment. */
static bool trim_segment(const fa_state *state, const fa_path *path, uint64_t updates, fa_error *err)
{
    trimming self = {{.salt = state->salt,
                      .type = &fedagg__store__update__descriptor,
                      .visit_message = find_cut,
                      .context = &self},
                     updates,
                     UINT64_MAX};
    if (!fa_records_read(path, &self.reading, err)) {
        return false;
    }
    fa_records segment = FA_RECORDS_CLOSED;
    bool ok = self.cut_at == UINT64_MAX || fa_records_resume(&segment, path, state->salt, self.cut_at, err);
    fa_records_close(&segment);
    return ok;
}

bool fa_journal_trim(const fa_state *state, uint64_t round, uint64_t updates, fa_error *err)
{
    if (updates == 0) {
        fa_journal_sweep(&(fa_journal){.state = state}, &(fa_mark){.round = round + 1});
        return fa_fs_sync_directory(state->journal.text, err);
    }
    fa_mark end = {.round = round};
    if (!fa_fs_list(state->journal.text, count_segments, &end, err)) {
        return false;
    }
    fa_path path = fa_segment_path(state, round, end.segment - 1);
    return end.segment == 0 || trim_segment(state, &path, updates, err);
}
