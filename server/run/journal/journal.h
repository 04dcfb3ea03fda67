/* The open round on disk.
 *
 * Each accepted update goes into the round's ledger, which says who counted and is kept for good. If updates
 * are to be durable it also goes into the journal, with its payload or the name of its payload's file; only
 * the journal is synced for a receipt, since the ledger can be made again from it. The journal is a sequence
 * of segments: a checkpoint of the sums covers the segments before a cut, and they and their payloads can
 * then go.
 *
 * The commit worker appends and cuts. The fold worker calls the rest. */
#pragma once

#include "server/run/journal/stored_update.h"
#include "server/store/state.h"

/* A point in a round. */
typedef struct {
    uint64_t round, position;
    uint64_t ledger_bytes;
    uint64_t segment; /* the first that holds later updates */
    uint64_t clipped; /* of the updates so far; the fold worker fills it in for a checkpoint */
} fa_mark;

typedef struct {
    pthread_mutex_t lock;
    const fa_state *state;
    fa_staging *staging;
    uint64_t round, position, segment_number;
    fa_records ledger, segment;
    bool ledger_is_listed, segment_is_listed; /* the directory has been synced since the file was made */
    uint64_t bytes_since_cut;
    bool needs_high_water_mark;
    int high_water_mark;
    struct {
        uint64_t position, ledger_size, segment_size, bytes_since_cut;
    } before; /* where the last group began, so that it can be taken back */

    /* The payloads of folded updates that no checkpoint covers yet. Only the fold worker uses them. */
    fa_payload_file *kept;
    size_t kept_count, kept_capacity;

    /* Positions of the updates that a start could not fold, in order. Only the starting thread uses them. */
    uint64_t *left_out;
    size_t left_out_count;
} fa_journal;

/* The space of the journal's disk, with the journal's own files counted as free. Any thread may call it. */
bool fa_journal_space(const fa_state *state, fa_space *space, fa_error *err);

void fa_journal_init(fa_journal *journal, const fa_state *state, fa_staging *staging);
void fa_journal_close(fa_journal *journal);
void fa_journal_begin_round(fa_journal *journal, uint64_t round);

/* Stores a group of updates with one sync: all of them, or none. */
bool fa_journal_append(fa_journal *journal, fa_update_queue *group, fa_error *err);

/* Takes back the group that was appended last. If that fails, the group is abandoned. */
bool fa_journal_retract(fa_journal *journal, fa_update_queue *group);
/* For a group that may be in the journal though its pushes are refused: its files stay for the next start to
 * sort out. */
void fa_journal_abandon(fa_journal *journal, fa_update_queue *group);

/* Starts a new segment, if the round has updates, and `threshold` bytes have come since the last cut or it is
 * `forced`. Returns whether it did, and so whether a checkpoint at `mark` is wanted. */
bool fa_journal_cut(fa_journal *journal, uint64_t threshold, bool forced, fa_mark *mark);

/* Makes the ledger durable, once the round has closed. A round that got no update has no ledger. */
bool fa_journal_end_round(fa_journal *journal, uint64_t *ledger_bytes, fa_error *err);

/* Once the round has closed: replaces its ledger with the entries that `counts` picks, and gives the new
 * size. The journal keeps them all, so this is only for a round that has no checkpoint. */
typedef bool fa_update_filter(void *context, const fa_update_meta *meta);
bool fa_journal_filter_ledger(fa_journal *journal, fa_update_filter *counts, void *context, uint64_t *bytes,
                              fa_error *err);

/* Keeps a folded update's file until fa_journal_discard. */
bool fa_journal_keep(fa_journal *journal, fa_payload_file file, fa_error *err);

/* Removes the kept files, and all that comes before that segment of that round. */
void fa_journal_discard(fa_journal *journal, uint64_t round, uint64_t segment);
/* Removes all that comes before the mark, and leaves the kept files alone. */
void fa_journal_sweep(const fa_journal *journal, const fa_mark *mark);
