/* What a cluster's cluster worker does to its replica's run. There is no commit worker and no evaluation
 * worker: the cluster worker takes offers, orders and reports itself. And the fold worker publishes nothing:
 * when a round has closed it hands the combiner, the journal and the newest version over to the cluster
 * worker, and waits to get them back. */
#pragma once

#include "server/run/internal.h"

#define FA_DRAINING "this replica is draining; another will take its clients"

/* All calls but downloads are turned away with this from now on, or no longer if it is NULL. */
void fa_replica_refuse(fa_run *run, const fa_error *why);
/* While it drains, updates and waiting clients are. */
void fa_replica_set_draining(fa_run *run, bool is_draining);
bool fa_replica_is_refusing(const fa_run *run, fa_error *why); /* those, with the lock */

void fa_replica_post_command(fa_run *run, fa_admin_command *command);
void fa_replica_post_report(fa_run *run, fa_report *report);
/* Adds what has been posted to those queues. */
void fa_replica_collect(fa_run *run, fa_admin_commands *commands, fa_report_queue *reports);

/* Takes the oldest offers for as long as `fits` agrees. */
void fa_replica_take_submitted(fa_run *run, fa_update_queue *group,
                               bool (*fits)(void *context, const fa_staged_update *update), void *context);
/* Sends all the offers back to be judged again. Returns whether no more are on their way. */
bool fa_replica_return_submitted(fa_run *run);

/* Puts the admins' changes in force. Unless `options` is NULL, it first takes from there the values that an
 * admin can change, and after success the run borrows the texts of their --set. */
bool fa_replica_set_rules(fa_run *run, const fa_run_options *options, const fa_controls *controls,
                          fa_error *err);

void fa_replica_hand_over(fa_run *run); /* on the fold worker */
bool fa_replica_is_handed_over(fa_run *run);
void fa_replica_hand_back(fa_run *run);
