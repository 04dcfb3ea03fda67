/* The part of a relay's run that follows its parent. The run calls on it where it would otherwise decide
 * for itself: when a round opens, how long the run is, and what the next version holds. */
#pragma once

#include "server/run/internal.h"

typedef Fedagg__Store__Standing fa_standing;

/* What became of a round's sum. */
typedef enum {
    FA_OUTCOME_COUNTED,
    FA_OUTCOME_UNCONFIRMED, /* the parent went so far on that it no longer remembers */
    FA_OUTCOME_LATE,
    FA_OUTCOME_DISCARDED, /* with the parent's whole round */
} fa_outcome;

/* A version of the parent's, for the fold worker to publish. */
typedef struct {
    uint64_t number;
    fa_model *changes;  /* checked: with the newest version's other tensors, they are that version */
    fa_outcome outcome; /* of the round at hand */

    /* The fold worker's: the records of the rounds before the last, and how many are on disk. */
    Fedagg__Store__Event *earlier[FA_RECENT_ROUNDS];
    size_t earlier_count, recorded;
} fa_arrival;

/* Under the run's lock. Only the upstream worker replaces the first two, so it may read them without. */
typedef struct fa_following {
    fa_standing *standing;
    fa_release terms; /* the standing's task */
    bool is_folded;   /* the round at hand has closed, and its sums stand still until there is an arrival */
    fa_arrival *arrival;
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

/* ---- For the fold worker: adopt.c */

/* For a round that has closed and been folded. If not, fa_following_deliver closes it again. */
bool fa_following_has_version(fa_run *run);
/* Takes the place of combining the round's updates, and of describing it. After a failure, call it again. */
bool fa_following_prepare(fa_run *run, fa_error *err);
/* With the lock, just before the round machine hears that the version with this record is published. Returns
 * whether the version was made without the round's updates. */
bool fa_following_advance(fa_run *run, const Fedagg__Store__Event *record);

/* ---- For the upstream worker */

/* Stores the standing, and puts a copy in force. A run that has finished, or is to finish where it is, has to
 * be loaded again for that: then it `is_outdated`. */
bool fa_following_revise(fa_run *run, const fa_standing *standing, bool *is_outdated, fa_error *err);
bool fa_following_is_folded(fa_run *run);
/* Takes the arrival, and ends the round at hand if that is still open. */
void fa_following_deliver(fa_run *run, fa_arrival *arrival);
void fa_arrival_free(fa_arrival *arrival); /* accepts NULL */
