/* The publisher makes every version after the first, whatever its source, in three steps:
 *
 *     build     the source produces the values and the round's record, and may begin the version's file
 *     stage     the files are completed and synced
 *     install   the version becomes the run's newest, and the next round opens
 *
 * The publisher belongs to the fold worker, or to the thread that the fold worker has handed a closed round
 * to. Only that thread may call these functions, unless a comment says otherwise. */
#pragma once

#include "server/run/version_source.h"

#define FA_NO_SOURCE ((fa_version_source){0})

/* Takes the three steps for a round that has closed. It uses `source` unless another has been
 * supplied. It also succeeds if it can only wait, because there is no source yet or the source is not ready.
 * After a failure the run is stuck, and the next call goes on from where this one stopped. */
bool fa_publish(fa_run *run, fa_version_source source, fa_error *err);
/* Tells the round's source, if it has one, that nothing will be published. */
void fa_publisher_refuse(fa_run *run, const fa_error *why);

/* Takes the source of the next version, and discards the round if it is still open. Any thread may call it,
 * but only while the round has no source. */
void fa_publisher_supply(fa_run *run, fa_version_source source);
/* Whether fa_publish has been called for the current round. Its sums then stay as they are until it has a
 * source. Any thread may call it. */
bool fa_publisher_has_round(fa_run *run);

/* Creates the next version's temporary file and takes its room, so that less is left to do when the round
 * closes. It does nothing unless the model is large and the disk has plenty of room. */
void fa_publisher_prepare_file(fa_run *run);
/* Removes that file, if there is one. */
void fa_publisher_drop_file(fa_run *run);

/* ---- The steps, for a topology that replicates a version before it is installed */

/* Takes the source, even if it fails. `directory` is where the version will be staged. The result is valid
 * until the version is installed or cleared. */
const fa_next_version *fa_publisher_build(fa_run *run, fa_version_source source, const fa_state *directory,
                                          fa_error *err);
/* Writes the version's file into `directory`, and the optimiser's state and the delta into the run's own. If
 * `directory` is the run's own too, this commits the version. */
bool fa_publisher_stage(fa_run *run, const fa_state *directory, fa_error *err);

/* A version that waits in another directory with its round's ledger. Any replica may have built it. */
typedef struct {
    const fa_state *directory;
    uint64_t number;
    const Fedagg__Store__Round *record;
} fa_staged_version;

/* With NULL, it installs what was staged in the run's own directory, and cannot fail. Otherwise it first
 * moves that version in, and after a failure the run must be loaded again. */
bool fa_publisher_install(fa_run *run, const fa_staged_version *staged, fa_error *err);

/* Forgets what has been built, and releases its source. Staged files stay. */
void fa_publisher_clear(fa_run *run);
/* These undo a build whose version was not published. They give the schema and the optimiser what they had at
 * the newest version. The values are read only if they differ, and the optimiser's state if `is_stale`. */
bool fa_publisher_restore_values(fa_run *run, fa_error *err);
bool fa_publisher_restore_optimizer(fa_run *run, bool is_stale, fa_error *err);
