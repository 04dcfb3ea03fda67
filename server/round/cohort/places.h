/* The cohort's table: who has which place, who is in line for one, and the counts. cohort.c has the policy.
 * The table owns its candidates, and only the cohort changes it.
 *
 * Every change of place goes through fa_places_move, which is why the counts always add up. */
#pragma once

#include <sys/queue.h>

#include "core/map.h"
#include "server/round/cohort/heap.h"

enum {
    FA_LONGEST_LINE = 1 << 16,
    FA_REMEMBERED_LOST_PLACES = 1 << 16, /* clients that have lost a place, in one round */
};

/* These numbers are stored. */
typedef enum {
    FA_PLACE_NONE,
    FA_PLACE_RESERVED, /* for a name that has not come yet */
    FA_PLACE_TRAINING,
    FA_PLACE_SENDING,
    FA_PLACE_STORING,
    FA_PLACE_ACCEPTED,
    FA_PLACE_REFUSED,
    FA_PLACE_ABANDONED,
    FA_PLACE_KINDS
} fa_place;

typedef struct fa_candidate {
    LIST_ENTRY(fa_candidate) known;
    TAILQ_ENTRY(fa_candidate) link; /* among the timed, or the invited */
    uint64_t deadline;              /* of its place or its invitation */
    uint64_t key;                   /* its position in the line */
    uint64_t back_at;               /* when it last asked, or was told to come back */
    fa_place place;
    uint8_t no_shows; /* names in a row that did not come for this place, before this one */
    bool in_line, invited;
    char name[];
} fa_candidate;

typedef TAILQ_HEAD(fa_candidate_queue, fa_candidate) fa_candidate_queue;

typedef struct {
    fa_map by_name;
    LIST_HEAD(, fa_candidate) known;
    fa_candidate_queue timed; /* places that can be abandoned, the soonest first */
    fa_heap line;
    fa_candidate_queue invited; /* from the head of the line: a place is being kept for each */
    uint64_t invited_count;
    uint64_t selected, counts[FA_PLACE_KINDS];
} fa_places;

void fa_places_init(fa_places *table);
void fa_places_clear(fa_places *table);
/* Forgets every place. With `keep_line`, those who were in line or invited stay in line. */
void fa_places_reset(fa_places *table, bool keep_line);

fa_candidate *fa_places_find(const fa_places *table, const char *name);
fa_candidate *fa_places_add(fa_places *table, const char *name, fa_error *err); /* finds or adds */
/* Frees a candidate, unless it has a place or is waiting for one. */
void fa_places_forget(fa_places *table, fa_candidate *candidate);

bool fa_place_is_taken(fa_place place);  /* from RESERVED to ACCEPTED */
bool fa_place_is_timed(fa_place place);  /* from RESERVED to SENDING */
bool fa_place_is_stored(uint32_t place); /* timed or lost: an update's own record tells of the rest */
uint64_t fa_places_taken(const fa_places *table);
/* A candidate that had no place counts as selected once more. Deadlines must never decrease. */
void fa_places_move(fa_places *table, fa_candidate *candidate, fa_place place, uint64_t deadline);
void fa_places_set_losses(fa_places *table, uint64_t refused, uint64_t abandoned);
/* Gives a table with no places the candidates, places, deadlines and counts of another. */
bool fa_places_copy(fa_places *table, const fa_places *from, fa_error *err);

/* Returns false if the line is full. */
bool fa_places_line_up(fa_places *table, fa_candidate *candidate, uint64_t key);
fa_candidate *fa_places_call_next(fa_places *table); /* takes it out of the line; NULL if that is empty */
void fa_places_set_invited(fa_places *table, fa_candidate *candidate, bool invited);
