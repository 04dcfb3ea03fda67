/* The coordinator gives the round machine its events, one at a time under the run's lock, and carries out the
 * actions that come back. It has no thread of its own: any of the run's threads and any event loop may call.
 */
#pragma once

#include "server/run/run.h"

/* ---- The caller holds the run's lock, unless the threads have not started yet. */

/* This is the only way to change the round. It fills in the event's time. The caller carries out the actions,
 * and the events from FA_EVENT_CONFIGURE on give no action but `moved`. */
fa_round_actions fa_coordinator_step(fa_run *run, fa_round_event event, fa_error *err);
/* Ends a run whose metric has stalled. Returns its last round, or 0 if it had finished anyway. Call
 * fa_slot_announce after unlocking. */
uint64_t fa_coordinator_stop_early(fa_run *run);
/* Tells the evaluations how far the run has come. */
void fa_coordinator_update_evaluations(fa_run *run);
/* Opens the round after that version. */
void fa_coordinator_advance_and_unlock(fa_run *run, uint64_t version, bool drops_updates);
/* As fa_coordinator_send. */
void fa_coordinator_send_and_unlock(fa_run *run, fa_round_event_kind kind);
/* Discards the round, unless it has closed already. */
void fa_coordinator_discard_and_unlock(fa_run *run);

/* ---- These take the lock themselves. */

/* Sends an event that has no data, such as FA_EVENT_PAUSE. */
void fa_coordinator_send(fa_run *run, fa_round_event_kind kind);
/* Applies a change in the run's options or blocked clients to the open round. The run's last round changes
 * only if `sets_length`. */
void fa_coordinator_reconfigure(fa_run *run, bool sets_length);
/* Whether the open round would be complete with that many more updates. */
bool fa_coordinator_would_fill(fa_run *run, uint64_t count);
