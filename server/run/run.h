/* A run is the round machine, with the threads and files that carry out its actions.
 *
 *     event loops --submit--> topology commits --> fold worker --> topology publishes
 *
 * One thread loads, starts and frees a run. In between, any thread that holds the run's slot may call the
 * other functions. The run takes its own lock, and nothing outside run/ sees its fields. */
#pragma once

#include "fedagg/v1/fedagg.pb-c.h"
#include "server/ingest/resumable_uploads.h"
#include "server/round/round.h"
#include "server/run/host.h"
#include "server/run/options/public_options.h"
#include "server/run/release.h"
#include "server/store/history_reader.h"
#include "server/store/version.h"

typedef struct fa_run fa_run;
typedef struct fa_run_slot fa_run_slot;

/* Checks the stored run against the fixed options, and against `model` if there is one. If no run is stored,
 * begins one with `model` as version 0; `begun` is false if there is neither. */
bool fa_run_prepare(fa_run_slot *slot, const fa_model *model, bool *begun, fa_error *err);
/* Makes the same checks, but writes nothing. It needs only the slot's `config` and `state`, and the host's
 * `factory`. */
bool fa_run_check(fa_run_slot *slot, const fa_model *model, bool *begun, fa_error *err);

/* Reads the stored run back, open round included, and checks it all. Changes no file. */
fa_run *fa_run_load(fa_run_slot *slot, fa_error *err);
/* Does the same, with other adjustable options than the slot's. The run borrows their texts. */
fa_run *fa_run_load_with(fa_run_slot *slot, const fa_run_options *options, fa_error *err);
/* Clears up after any crash, and starts the run's threads. */
bool fa_run_start(fa_run *run, fa_error *err);
/* No call may be using the run. A round that has closed is published first. Accepts NULL. */
void fa_run_free(fa_run *run);

/* Do not use this for options that an admin can change. The status, the summary and the terms give those. */
const fa_run_options *fa_run_options_of(const fa_run *run);
/* The run must have started. An admin can change --server-lr, so read its value only in an fa_status_user. */
const fa_public_options *fa_run_settings(const fa_run *run);
const fa_schema *fa_run_schema(const fa_run *run);
fa_staging *fa_run_staging(fa_run *run);
fa_resumable_uploads *fa_run_resumable_uploads(fa_run *run);

/* Checks an update's header against the round. If `base` is given, it gets a reference to the version that
 * the update trained on. */
fa_round_actions fa_run_precheck(fa_run *run, const fa_update_meta *meta, bool knows_digest,
                                 fa_version **base, fa_error *err);

/* Submits a whole update. After FA_PROCEED, leave the update alone until its `settled` event. Then,
 * if it has a position, post its `released` and forget it; if not, it is yours again. */
fa_round_actions fa_run_submit(fa_run *run, fa_staged_update *update, fa_error *err);

/* A run may learn a moment late of decisions that were made elsewhere. The first function says whether it
 * knows all that had happened by that time, or all that it can know. The second tells it to find out, and the
 * slot's `settled` is raised once it has. */
bool fa_run_is_current(const fa_run *run, uint64_t since);
void fa_run_make_current(fa_run *run);

/* Notes how many bytes of an admitted update have come. Its group may be waiting for them. */
void fa_run_note_progress(fa_run *run, const fa_update_meta *meta, uint64_t received);

/* Notes that a client's update has been refused, which may cost the client its place in the cohort. */
void fa_run_note_refusal(fa_run *run, const char *client, fa_code code);

#define FA_UNDECIDED UINT64_MAX

/* With FA_WAIT for want of a place in the cohort, `absence` gets how long the client should stay away. One
 * that `stays` asks again whenever the slot's `moved` is raised. If `absence` is FA_UNDECIDED, any caller
 * asks again when `settled` is raised. */
fa_round_actions fa_run_ask(fa_run *run, const fa_task_request *request, bool stays, uint64_t *absence,
                            fa_error *err);

/* Says what has become of the update that a client pushed for a round. It changes nothing, so the client
 * takes no place in a cohort and is not awaited. It fails while the topology is not ready. */
bool fa_run_fate(fa_run *run, const char *client, uint64_t pushed_round, Fedagg__V1__Fate *fate,
                 fa_error *err);

/* An admin's release, only under --hold. Leave it alone until its job is done, and then clear its release. */
typedef struct fa_release_command {
    fa_release release;
    fa_job *job;
    uint64_t given_at;
    bool repeated;
    STAILQ_ENTRY(fa_release_command) link;
} fa_release_command;

void fa_run_release(fa_run *run, fa_release_command *command);

/* An evaluation's report. Leave it alone until its job is done, with `ok` or an error. */
typedef struct fa_report {
    Fedagg__V1__ClientRecord *record;
    fa_job *job;
    uint64_t given_at;
    bool counted;
    STAILQ_ENTRY(fa_report) link;
} fa_report;

void fa_run_report(fa_run *run, fa_report *report);

/* Says that an update is waiting for memory, so the fold worker should not wait for a larger batch. */
void fa_run_want_memory(fa_run *run);
/* Says that an update was refused for lack of room. The run saves a checkpoint and frees interrupted uploads.
 * It also raises the slot's `moved`, so that stalled uploads see that the run is crowded. */
void fa_run_want_room(fa_run *run);
bool fa_run_is_crowded(const fa_run *run);

typedef struct {
    bool held, finished, evaluating;
    bool due;     /* The round's rules say that it should close. */
    bool closing; /* It has been told to close, whatever its rules say. */
    uint64_t version, open_round, rounds, accepted, clients_per_round;
    uint64_t pending;      /* Updates that have been submitted, but not yet settled. */
    uint64_t best_version; /* UINT64_MAX if there is none */
} fa_run_summary;

fa_run_summary fa_run_summarize(fa_run *run);
fa_history_reader fa_run_history_reader(fa_run *run); /* It reads the history so far. */
fa_version *fa_run_newest(fa_run *run);               /* The caller releases the version. */

/* Whether the last attempt to publish failed, and so the next round cannot open yet. */
bool fa_run_is_stuck(fa_run *run, fa_error *why);

/* The status is valid only during `use`, which must be quick, and must not call into the run. */
typedef void fa_status_user(void *context, const Fedagg__V1__Status *status);

/* Adds the run's own fields to those of `start`. */
void fa_run_status(fa_run *run, const Fedagg__V1__Status *start, fa_status_user *use, void *context);
