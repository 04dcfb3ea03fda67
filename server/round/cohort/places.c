#include "server/round/cohort/places.h"

#include <stdlib.h>
#include <string.h>

#include "core/checked.h"

void fa_seating_init(fa_seating *seating)
{
    *seating = (fa_seating){0};
    TAILQ_INIT(&seating->timed);
    TAILQ_INIT(&seating->invited);
}

void fa_seating_clear(fa_seating *seating)
{
    fa_seating_reset(seating, false);
    fa_heap_clear(&seating->line);
    fa_map_clear(&seating->by_name);
}

void fa_seating_reset(fa_seating *seating, bool keep_line)
{
    seating->line.count = keep_line ? seating->line.count : 0;
    for (fa_candidate *candidate = LIST_FIRST(&seating->known), *next; candidate; candidate = next) {
        next = LIST_NEXT(candidate, known);
        candidate->in_line &= keep_line;
        candidate->place = FA_PLACE_NONE;
        if (candidate->invited) {
            fa_seating_set_invited(seating, candidate, false);
            if (keep_line) {
                fa_seating_line_up(seating, candidate, candidate->key);
            }
        }
        fa_seating_forget(seating, candidate);
    }
    TAILQ_INIT(&seating->timed);
    seating->selected = 0;
    memset(seating->counts, 0, sizeof seating->counts);
}

fa_candidate *fa_seating_find(const fa_seating *seating, const char *name)
{
    fa_map_slot *slot = fa_map_find(&seating->by_name, name);
    return slot ? slot->pointer : NULL;
}

fa_candidate *fa_seating_enrol(fa_seating *seating, const char *name, fa_error *err)
{
    fa_candidate *candidate = fa_seating_find(seating, name);
    if (candidate) {
        return candidate;
    }
    size_t size = strlen(name) + 1;
    candidate = calloc(1, sizeof *candidate + size);
    if (!candidate) {
        fa_fail_memory(err);
        return NULL;
    }
    memcpy(candidate->name, name, size);
    fa_map_slot *slot = fa_map_add(&seating->by_name, candidate->name, err);
    if (!slot) {
        free(candidate);
        return NULL;
    }
    slot->pointer = candidate;
    LIST_INSERT_HEAD(&seating->known, candidate, known);
    return candidate;
}

void fa_seating_forget(fa_seating *seating, fa_candidate *candidate)
{
    if (!fa_place_is_held(candidate->place) && !candidate->in_line && !candidate->invited) {
        LIST_REMOVE(candidate, known);
        fa_map_remove(&seating->by_name, candidate->name);
        free(candidate);
    }
}

/* ---- Places */

bool fa_place_is_held(fa_place place)
{
    return place >= FA_PLACE_RESERVED && place <= FA_PLACE_ACCEPTED;
}

bool fa_place_is_timed(fa_place place)
{
    return place >= FA_PLACE_RESERVED && place <= FA_PLACE_SENDING;
}

uint64_t fa_seating_held(const fa_seating *seating)
{
    return seating->selected - seating->counts[FA_PLACE_REFUSED] - seating->counts[FA_PLACE_ABANDONED];
}

void fa_seating_move(fa_seating *seating, fa_candidate *candidate, fa_place place, uint64_t deadline)
{
    fa_seating_set_invited(seating, candidate, false);
    if (fa_place_is_timed(candidate->place)) {
        TAILQ_REMOVE(&seating->timed, candidate, link);
    }
    if (fa_place_is_held(candidate->place)) {
        seating->counts[candidate->place]--;
    } else {
        seating->selected++;
    }
    seating->counts[place]++;
    candidate->place = place;
    if (fa_place_is_timed(place)) {
        candidate->deadline = deadline;
        TAILQ_INSERT_TAIL(&seating->timed, candidate, link);
    }
}

/* ---- The line */

bool fa_seating_line_up(fa_seating *seating, fa_candidate *candidate, uint64_t key)
{
    fa_error ignored; /* with no memory for it, the line is as good as full */
    if (seating->line.count + seating->invited_count >= FA_LONGEST_LINE ||
        !fa_heap_reserve(&seating->line, FA_LONGEST_LINE, &ignored)) {
        return false;
    }
    candidate->key = key;
    candidate->in_line = true;
    fa_heap_push(&seating->line, (fa_ticket){key, candidate->name});
    return true;
}

fa_candidate *fa_seating_call_next(fa_seating *seating)
{
    const char *name = fa_heap_pop(&seating->line);
    if (!name) {
        return NULL;
    }
    fa_candidate *candidate = FA_OWNER(name, fa_candidate, name);
    candidate->in_line = false;
    return candidate;
}

void fa_seating_set_invited(fa_seating *seating, fa_candidate *candidate, bool invited)
{
    if (invited && !candidate->invited) {
        TAILQ_INSERT_TAIL(&seating->invited, candidate, link);
        seating->invited_count++;
    } else if (!invited && candidate->invited) {
        TAILQ_REMOVE(&seating->invited, candidate, link);
        seating->invited_count--;
    }
    candidate->invited = invited;
}
