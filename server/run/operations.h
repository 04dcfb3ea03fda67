/* What a topology may do to its run, besides what run.h offers to everybody. Each function takes the run's
 * lock itself if it needs it. Within one section, only one thread may call: the one that commits that kind of
 * work for the topology. */
#pragma once

#include "server/aggregate/fold/aggregate.h"
#include "server/base/queue.h"
#include "server/round/evaluation/evaluations.h"
#include "server/run/topology.h"
#include "server/store/ledger.h"

/* A thread that has been idle for this long gives its spare memory back to the system. */
#define FA_REST_AFTER (5 * FA_SECOND)

/* ---- Committing updates */

/* Asks for a checkpoint if the journal has grown too long, and frees what fa_run_want_room has asked for. */
void fa_run_make_room(fa_run *run);
/* Whether the open round would still take every update of the group. `spare` gets the places left after. */
bool fa_run_can_take_updates(fa_run *run, const fa_update_queue *group, uint64_t *spare);
/* Appends the group to the journal, with one sync. */
bool fa_run_store_updates(fa_run *run, fa_update_queue *group, fa_error *err);
/* Removes the group that was stored last from the journal. If that fails, the group is abandoned. */
bool fa_run_retract_updates(fa_run *run, fa_update_queue *group);
/* Leaves the files of a stored group for the next start to sort out, since it may or may not count. */
void fa_run_abandon_updates(fa_run *run, fa_update_queue *group);
/* Tells the round, and then each push, the group's outcome. `why_lost` is NULL if the updates count, and has
 * the code FA_OK if each must be submitted again. */
void fa_run_settle_updates(fa_run *run, fa_update_queue *group, const fa_error *why_lost);

/* ---- Counting updates that were committed elsewhere */

/* Runs `feed` with the run's lock held, so that clients see all its updates or none. `feed` may call only
 * fa_run_count_update and the functions for a copied cohort. If `afresh`, the round first opens again and
 * forgets every update. */
bool fa_run_count_updates(fa_run *run, bool afresh, bool (*feed)(void *context, fa_error *err), void *context,
                          fa_error *err);
bool fa_run_count_update(fa_run *run, const fa_ledger_entry *entry, fa_error *err);
/* Whether the run has a receipt for exactly that update. */
bool fa_run_has_update(fa_run *run, const fa_update_meta *meta);

/* ---- A cohort that is a copy. Only a `feed` of fa_run_count_updates may call these. */

/* The topology restores places in it. The run itself notes the updates that count. */
fa_cohort *fa_run_cohort(fa_run *run);
/* Forgets the round's release and places. Restore the places, and then call fa_run_reopen_cohort. */
void fa_run_forget_cohort(fa_run *run);
/* Holds or opens the round as a start would. `terms` are those of its release, or NULL. */
bool fa_run_reopen_cohort(fa_run *run, const Fedagg__V1__ReleaseRequest *terms, fa_error *err);

/* ---- Deciding on places and releases */

/* Logs the places that have run out since the cohort's count of abandoned places was `before`. */
void fa_run_log_abandoned(const fa_cohort *cohort, uint64_t before);
/* Fails unless the command would open the held round, or is `repeated`. It changes nothing in the run. */
bool fa_run_judge_release(fa_run *run, fa_release_command *command, fa_error *err);

/* ---- Ending a round */

/* Closes the open round whatever its rules say. If `discards`, its updates count for nothing. */
void fa_run_close_round(fa_run *run, bool discards);
/* For `take_round`: wakes `worker`, and blocks the fold worker until fa_run_hand_back or until the run stops.
 * Meanwhile that worker owns the sums, the journal and the newest version. */
void fa_run_hand_over(fa_run *run, fa_worker *worker);
bool fa_run_is_handed_over(fa_run *run);
void fa_run_hand_back(fa_run *run);

/* Call the next three only while the round is handed over, or waits for a version source. */
typedef struct {
    const fa_aggregate *sums; /* These have only the updates that this run has folded. */
    uint64_t clipped;         /* How many of those were clipped. */
    const fa_tally *tally;
} fa_round_sums;
fa_round_sums fa_run_sums(const fa_run *run);
/* Before sums from elsewhere are merged, the rule must forget its updates, and be shown all of the round's.
 */
void fa_run_reset_rule(fa_run *run);
void fa_run_show_rule(fa_run *run, const fa_update_meta *meta);

/* ---- Following a schedule */

bool fa_schedule_is_over(const fa_schedule *schedule, uint64_t version);
/* Puts a schedule in force, and takes its task. Returns false if that would finish the run where it is, or
 * extend one that has finished: then the run must be loaded again. */
bool fa_run_set_schedule(fa_run *run, fa_schedule schedule);

/* ---- Admins' commands */

/* Checks a command, and fills in its answer and the controls that it asks for. It changes nothing. */
bool fa_run_judge_command(fa_run *run, fa_admin_command *command, fa_error *err);
/* Puts a copy of the controls in force, without storing them. Unless `options` is NULL, it first takes from
 * there the values that an admin can change. After success, the run borrows the texts of their --set. */
bool fa_run_set_controls(fa_run *run, const fa_run_options *options, const fa_controls *controls,
                         fa_error *err);

/* ---- Evaluations, for a topology that starts no evaluation worker */

fa_report_need fa_run_judge_report(fa_run *run, const Fedagg__V1__ClientRecord *record);
/* Gives each client once, when it has first asked this run to evaluate. `from` gets the first version that it
 * is expected to evaluate. Returns false if there is no new client. */
bool fa_run_take_evaluator(fa_run *run, char name[FA_MAX_CLIENT_NAME + 1], uint64_t *from);
/* Notes that a client is expected to evaluate a version, and counts its report unless that is NULL. */
bool fa_run_count_report(fa_run *run, const char *client, uint64_t version, Fedagg__V1__ClientRecord *report,
                         fa_error *err);
/* `conclusion` gets the record that would conclude the oldest evaluation, or NULL if none is ready for that.
 * The caller frees it. */
bool fa_run_propose_conclusion(fa_run *run, Fedagg__Store__Event **conclusion, fa_error *err);
/* Concludes an evaluation with that record, and takes the record even if it fails. */
bool fa_run_adopt_conclusion(fa_run *run, Fedagg__Store__Event *conclusion, fa_error *err);
uint64_t fa_run_conclusion_count(const fa_run *run);
/* Syncs the reports and conclusions so far, and removes the versions that nothing needs any more. */
bool fa_run_sync_evaluations(fa_run *run, fa_error *err);
