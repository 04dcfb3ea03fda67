/* Decides which clients have a place in the current round. Like the round, this is a pure state machine: the
 * time is passed in, only these functions change it, and its owner's lock covers it.
 *
 *     reserved --> training --> sending --> storing --> accepted
 *         '------------'-----------'--> abandoned or refused, and the place goes to another
 *
 * Places are reserved for the names that an admin gives, or else in the roster's order for that round. Those
 * who ask and get none wait in a line. A place with nobody to reserve it for is kept briefly for the head of
 * the line, or goes to whoever comes. With no roster every place is like that, and the line lasts from round
 * to round, so that clients take turns however fast they ask.
 *
 * A cohort may instead be a copy of one that decides elsewhere. A copy gives out no place and takes none
 * away. Its owner restores each change in it, and another cohort can take over from it. */
#pragma once

#include "server/round/cohort/draw.h"
#include "server/round/cohort/places.h"

typedef struct {
    uint64_t places; /* 0: no cohort, unless an admin names one */
    uint64_t abandon_after;
    const fa_roster *roster; /* the roster to draw from, or NULL; it must outlive the cohort */
    uint64_t seed;
    /* This is called for each change of place while the round is open. */
    void (*observe)(void *context, const char *name, fa_place place);
    void *context;
    bool (*is_blocked)(void *context, const char *name); /* whom the draw skips; may be NULL */
    bool is_copy;
} fa_cohort_rules;

typedef enum {
    FA_COHORT_NONE,   /* everyone takes part */
    FA_COHORT_ASKERS, /* those who ask first */
    FA_COHORT_DRAWN,  /* from the roster */
    FA_COHORT_NAMED,  /* by an admin */
} fa_cohort_kind;

typedef struct {
    fa_cohort_rules rules;
    fa_draw draw; /* not touched while the cohort is closed, so another thread may shuffle it then */
    fa_places table;
    fa_cohort_kind kind;
    bool open;
    uint64_t round, places;
    uint64_t opened_at;
    uint64_t last_length; /* how long the round before was open */
    uint64_t denials;     /* how many requests for a task have got no place, in any round */
    uint64_t copied_to;   /* how far its owner has brought a copy; each round begins with 0 */
} fa_cohort;

/* These numbers are stored. */
typedef enum {
    FA_WANTS_TASK,     /* see fa_cohort_ask */
    FA_BRINGS_UPDATE,  /* see fa_cohort_admit */
    FA_FORFEITS_PLACE, /* see fa_cohort_refuse */
} fa_place_request_kind;

typedef struct {
    fa_place_request_kind kind;
    const char *client;
    bool stays;
} fa_place_request;

typedef struct {
    uint64_t selected; /* the sum of the others */
    uint64_t accepted, refused, abandoned, outstanding;
} fa_cohort_counts;

/* The number of places in a cohort, after over-selection. */
uint64_t fa_cohort_places(uint64_t clients_per_round, double over_selection);
/* The most memory that a cohort of that many places takes, besides its roster. */
uint64_t fa_cohort_bytes(uint64_t places);

/* Clear it even if this fails. fa_cohort_clear also accepts a cohort that is all zeros. */
bool fa_cohort_init(fa_cohort *cohort, const fa_cohort_rules *rules, fa_error *err);
void fa_cohort_clear(fa_cohort *cohort);

/* A round goes through these in order: begin, restore (for stored places), open, close. Shuffle the draw
 * before it opens. `names` are an admin's choice, each given once, and `count` is 0 if there is none. */
void fa_cohort_begin(fa_cohort *cohort, uint64_t round);
bool fa_cohort_restore(fa_cohort *cohort, const char *name, fa_place place, uint64_t now, fa_error *err);
bool fa_cohort_open(fa_cohort *cohort, char *const *names, size_t count, uint64_t now, fa_error *err);
/* Places that are still out count as abandoned. */
void fa_cohort_close(fa_cohort *cohort, uint64_t now);

/* Changes the number of places, for this round too unless an admin named its cohort. Nobody loses a place. */
void fa_cohort_resize(fa_cohort *cohort, uint64_t places, uint64_t now);
/* Ends a pause, in which there was no tick. The time since it began does not count against anyone. */
void fa_cohort_resume(fa_cohort *cohort, uint64_t since, uint64_t now);

/* A client wants a task. Returns 0 if it has a place, and otherwise how long it should stay away. One that
 * `stays` on its call asks again whenever a place may have come free, and at every heartbeat. */
uint64_t fa_cohort_ask(fa_cohort *cohort, const char *name, bool stays, uint64_t now);
/* The same client is waiting for a round to open, and so keeps its position in the line. */
void fa_cohort_keep_waiting(fa_cohort *cohort, const char *name, uint64_t now);
/* A client brings an update. Fails with FA_NOT_SELECTED unless it has a place, or can have one. */
bool fa_cohort_admit(fa_cohort *cohort, const char *name, uint64_t now, fa_error *err);
/* An admitted update is STORING, and then ACCEPTED or, if the disk failed, SENDING again. */
void fa_cohort_move(fa_cohort *cohort, const char *name, fa_place place, uint64_t now);

/* These two return whether a place has come free. `next` gets when to tick again, or UINT64_MAX. */
bool fa_cohort_refuse(fa_cohort *cohort, const char *name, uint64_t now);
bool fa_cohort_tick(fa_cohort *cohort, uint64_t now, uint64_t *next);

/* Calls the function for that kind of request. Returns 0 unless the client is denied a place. Then it returns
 * the absence for a task, or any other number and an error for an update. */
uint64_t fa_cohort_decide(fa_cohort *cohort, const fa_place_request *request, uint64_t now, fa_error *err);
/* If this is false, deciding changes no place and puts nobody in line, so a copy may do it. */
bool fa_cohort_may_change(const fa_cohort *cohort, const fa_place_request *request);
/* Fails with FA_NOT_SELECTED, and says why the client has no place. */
bool fa_cohort_fail_unselected(const fa_cohort *cohort, const char *name, fa_error *err);

/* Takes a copy back to the beginning of its round. */
void fa_cohort_forget(fa_cohort *copy);
/* Sets a copy's counts of lost places. Its places alone cannot tell them, since a client may lose several. */
void fa_cohort_restore_losses(fa_cohort *copy, uint64_t refused, uint64_t abandoned);
/* Goes on from a copy, with its round, its places and their deadlines. Shuffle the draw first. Without a
 * roster the line is kept, and the time after `idle_since` does not count against those in it. */
bool fa_cohort_take_over(fa_cohort *cohort, const fa_cohort *copy, uint64_t idle_since, uint64_t now,
                         fa_error *err);

/* Whether that client has a place, or needs none. */
bool fa_cohort_lets_count(const fa_cohort *cohort, const char *name);
/* Whether a client is forgotten when its loss of a place is the round's `losses`th. */
bool fa_cohort_forgets(const fa_cohort *cohort, uint64_t losses);
/* Whether the cohort is drawn from a roster that lacks this name. */
bool fa_cohort_is_unlisted(const fa_cohort *cohort, const char *name);
fa_cohort_counts fa_cohort_count(const fa_cohort *cohort);
