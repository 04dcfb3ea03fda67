/* A version source produces the values of a run's next version, and describes the round that led to it. The
 * publisher (publisher.h) does all the rest. There are four sources:
 *
 *     aggregate_source.c        the round's updates, combined by the run's rule
 *     external_source.c         the result that an admin sends under --aggregator external
 *     rollback_source.c         an older version
 *     relay/upstream_source.c   a version from a relay's parent
 *
 * To add a source, fill in an fa_version_source. Then return it from fa_run_own_source if the run's options
 * select it, or pass it to fa_publisher_supply if an event brings it. A cluster chooses its source in
 * cluster/proposal.c instead.
 *
 * Only the thread that publishes calls a source's functions. */
#pragma once

#include "server/aggregate/fold/aggregate.h"
#include "server/run/run.h"
#include "server/store/history.h"
#include "server/store/version_writer.h"

typedef struct fa_next_version fa_next_version;

/* Only `produce` and `describe` are required. After a failure they are called again, but never after they
 * have succeeded. */
typedef struct {
    /* Whether the source has all that it needs. If not, it must close the round again once it has. */
    bool (*is_ready)(fa_next_version *next);
    /* Overwrites the schema's values, and updates the notes of each tensor that changes. It may advance the
     * writer as it goes. */
    bool (*produce)(fa_next_version *next, fa_error *err);
    /* Adds the round's record with fa_next_version_add_record. */
    bool (*describe)(fa_next_version *next, fa_error *err);
    /* Stores the deltas that lead to the version, once its own file is whole. It is called only once, and
     * the version is published even if it fails. */
    bool (*save_deltas)(fa_next_version *next, const fa_state *state, fa_error *err);
    /* Replaces the call of fa_report_version. It has the run's lock, and the next round is about to open. */
    void (*announce)(fa_next_version *next);
    /* Hears the outcome of each attempt of fa_publish. `why_not` is NULL after success. */
    void (*settle)(fa_next_version *next, const fa_error *why_not);
    /* Frees what the source owns, once the version has been published or given up. */
    void (*release)(fa_next_version *next);

    void *context;
    uint64_t number;    /* The version's number, or 0 for the one after the newest. */
    bool drops_updates; /* The version lacks the round's updates, so their receipts are void. */
} fa_version_source;

/* The version that is being made. The publisher owns it, and its notes, records, writer and file. */
struct fa_next_version {
    fa_run *run;
    fa_version_source source;
    const fa_schema *schema;   /* Its values become those of this version. */
    uint64_t round;            /* The round that has closed. */
    uint64_t number;           /* The same as `round`, unless the source skips versions. */
    fa_tensor_notes *notes;    /* One for each tensor. They start as those of the newest version. */
    fa_version_writer *writer; /* It has the file from `produce` until that is staged. It may be NULL. */
    fa_version *file;          /* This is NULL until the version has been staged. */

    /* The history's new records, oldest first. The last one is this version's. */
    Fedagg__Store__Event *records[FA_RECENT_ROUNDS + 1];
    size_t record_count;
};

/* Adds a copy of the record, which also says which tensors the version has changed. */
bool fa_next_version_add_record(fa_next_version *next, Fedagg__Store__Round *record, fa_error *err);

/* Syncs the closed round's ledger, and gives `add` the record that the aggregate source would add. `add` may
 * change the record first. It has the run's lock, and the record is valid only until it returns. */
typedef bool fa_record_adder(fa_next_version *next, Fedagg__Store__Round *record, fa_error *err);
bool fa_next_version_describe(fa_next_version *next, fa_record_adder *add, fa_error *err);

/* Writes the log's line about a new version. Call it only from `announce`. */
void fa_report_version(const Fedagg__V1__RoundSummary *summary, const fa_run *run);

/* ---- The sources that any topology can use */

/* A round whose updates were folded in several places. */
typedef struct {
    fa_aggregate *sums;
    uint64_t clipped, ledger_bytes;
} fa_merged_round;

/* Combines the run's own sums, or those of `merged` if it is not NULL. The source borrows `merged`. */
fa_version_source fa_aggregate_source(fa_merged_round *merged);

/* The external source under --aggregator external, and otherwise the aggregate source. */
fa_version_source fa_run_own_source(fa_run *run);

/* Reads a kept version, and gives the optimiser that version's state and a count of `steps`. The run keeps
 * the version in memory until the source is released, so pass the source to fa_publisher_build. */
const fa_version_source *fa_rollback_source_open(fa_run *run, uint64_t version, uint64_t steps,
                                                 fa_error *err);
