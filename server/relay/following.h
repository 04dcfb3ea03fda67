/* The part of a relay's run that follows its parent. The run calls on it where it would otherwise decide
 * for itself: when a round opens, how long the run is, and what the next version holds. */
#pragma once

#include "server/relay/upstream_source.h"
#include "server/run/internal.h"

typedef Fedagg__Store__Standing fa_standing;

/* Under the run's lock. Only the upstream worker replaces these, so it may read them without. */
typedef struct fa_following {
    fa_standing *standing;
    fa_release terms; /* the standing's task */
} fa_following;

/* ---- For the run: following.c */

/* Once the round machine has been set up, and once the round at hand has been recovered. */
bool fa_following_load(fa_run *run, fa_error *err);
void fa_following_recover(fa_run *run);
void fa_following_free(fa_following *following); /* accepts NULL */

bool fa_following_lacks_task(const fa_run *run); /* false if the run is no relay's */
const fa_release *fa_following_terms(const fa_run *run);
/* Refuses the orders that are the parent's to take. */
bool fa_following_allows(const Fedagg__V1__ControlRequest *request, fa_error *err);

/* ---- For the upstream worker */

/* Stores the standing, and puts a copy in force. A run that has finished, or is to finish where it is, has to
 * be loaded again for that: then it `is_outdated`. */
bool fa_following_revise(fa_run *run, const fa_standing *standing, bool *is_outdated, fa_error *err);
