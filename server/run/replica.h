/* What a cluster's liaison does to its replica's run. There is no commit thread: the liaison takes the offers
 * itself. And the fold thread publishes nothing: when a round has closed it hands the combiner, the journal
 * and the newest version over to the liaison, and waits to get them back. */
#pragma once

#include "server/run/parts.h"

/* Updates and waiting clients are turned away with this from now on, or no longer if it is NULL. */
void fa_replica_refuse(fa_run *run, const fa_error *why);

/* Takes the oldest offers for as long as `fits` agrees. */
void fa_replica_take_offers(fa_run *run, fa_update_queue *group,
                            bool (*fits)(void *context, const fa_update *update), void *context);
/* Sends all the offers back to be judged again. Returns whether no more are on their way. */
bool fa_replica_return_offers(fa_run *run);

/* Puts the cluster's rules in force, in place of this daemon's options. */
void fa_replica_set_rules(fa_run *run, const fa_round_rules *rules);

void fa_replica_hand_over(fa_run *run); /* on the fold thread */
bool fa_replica_is_handed_over(fa_run *run);
void fa_replica_hand_back(fa_run *run);
