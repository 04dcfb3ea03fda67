#include "server/round/cohort/places.h"

#include <stdlib.h>
#include <string.h>

#include "core/checked.h"

void fa_places_init(fa_places *table)
{
    *table = (fa_places){0};
    TAILQ_INIT(&table->timed);
    TAILQ_INIT(&table->invited);
}

void fa_places_clear(fa_places *table)
{
    fa_places_reset(table, false);
    fa_heap_clear(&table->line);
    fa_map_clear(&table->by_name);
}

void fa_places_reset(fa_places *table, bool keep_line)
{
    table->line.count = keep_line ? table->line.count : 0;
    for (fa_candidate *candidate = LIST_FIRST(&table->known), *next; candidate; candidate = next) {
        next = LIST_NEXT(candidate, known);
        candidate->in_line &= keep_line;
        candidate->place = FA_PLACE_NONE;
        if (candidate->invited) {
            fa_places_set_invited(table, candidate, false);
            if (keep_line) {
                fa_places_line_up(table, candidate, candidate->key);
            }
        }
        fa_places_forget(table, candidate);
    }
    TAILQ_INIT(&table->timed);
    table->selected = 0;
    memset(table->counts, 0, sizeof table->counts);
}

fa_candidate *fa_places_find(const fa_places *table, const char *name)
{
    return fa_map_get(&table->by_name, name);
}

fa_candidate *fa_places_add(fa_places *table, const char *name, fa_error *err)
{
    fa_candidate *candidate = fa_places_find(table, name);
    if (!candidate && (candidate = FA_MAP_ADD_NAMED(&table->by_name, fa_candidate, name, err))) {
        LIST_INSERT_HEAD(&table->known, candidate, known);
    }
    return candidate;
}

void fa_places_forget(fa_places *table, fa_candidate *candidate)
{
    if (!fa_place_is_taken(candidate->place) && !candidate->in_line && !candidate->invited) {
        LIST_REMOVE(candidate, known);
        fa_map_remove(&table->by_name, candidate->name);
        free(candidate);
    }
}

/* ---- Places */

bool fa_place_is_taken(fa_place place)
{
    return place >= FA_PLACE_RESERVED && place <= FA_PLACE_ACCEPTED;
}

bool fa_place_is_timed(fa_place place)
{
    return place >= FA_PLACE_RESERVED && place <= FA_PLACE_SENDING;
}

bool fa_place_is_stored(uint32_t place)
{
    return fa_place_is_timed(place) || place == FA_PLACE_REFUSED || place == FA_PLACE_ABANDONED;
}

uint64_t fa_places_taken(const fa_places *table)
{
    return table->selected - table->counts[FA_PLACE_REFUSED] - table->counts[FA_PLACE_ABANDONED];
}

void fa_places_move(fa_places *table, fa_candidate *candidate, fa_place place, uint64_t deadline)
{
    fa_places_set_invited(table, candidate, false);
    if (fa_place_is_timed(candidate->place)) {
        TAILQ_REMOVE(&table->timed, candidate, link);
    }
    if (fa_place_is_taken(candidate->place)) {
        table->counts[candidate->place]--;
    } else {
        table->selected++;
    }
    table->counts[place]++;
    candidate->place = place;
    if (fa_place_is_timed(place)) {
        candidate->deadline = deadline;
        TAILQ_INSERT_TAIL(&table->timed, candidate, link);
    }
}

void fa_places_set_losses(fa_places *table, uint64_t refused, uint64_t abandoned)
{
    table->selected = fa_places_taken(table) + refused + abandoned;
    table->counts[FA_PLACE_REFUSED] = refused;
    table->counts[FA_PLACE_ABANDONED] = abandoned;
}

bool fa_places_copy(fa_places *table, const fa_places *from, fa_error *err)
{
    const fa_candidate *source;
    LIST_FOREACH (source, &from->known, known) {
        fa_candidate *candidate = fa_places_add(table, source->name, err);
        if (!candidate) {
            return false;
        }
        if (source->place != FA_PLACE_NONE && !fa_place_is_timed(source->place)) {
            fa_places_move(table, candidate, source->place, 0);
        }
    }
    TAILQ_FOREACH (source, &from->timed, link) { /* in the order of their deadlines */
        fa_places_move(table, fa_places_find(table, source->name), source->place, source->deadline);
    }
    fa_places_set_losses(table, from->counts[FA_PLACE_REFUSED], from->counts[FA_PLACE_ABANDONED]);
    return true;
}

/* ---- The line */

bool fa_places_line_up(fa_places *table, fa_candidate *candidate, uint64_t key)
{
    fa_error ignored; /* with no memory for it, the line is as good as full */
    if (table->line.count + table->invited_count >= FA_LONGEST_LINE ||
        !fa_heap_reserve(&table->line, FA_LONGEST_LINE, &ignored)) {
        return false;
    }
    candidate->key = key;
    candidate->in_line = true;
    fa_heap_push(&table->line, (fa_heap_entry){key, candidate->name});
    return true;
}

fa_candidate *fa_places_call_next(fa_places *table)
{
    const char *name = fa_heap_pop(&table->line);
    if (!name) {
        return NULL;
    }
    fa_candidate *candidate = FA_OWNER(name, fa_candidate, name);
    candidate->in_line = false;
    return candidate;
}

void fa_places_set_invited(fa_places *table, fa_candidate *candidate, bool invited)
{
    if (invited && !candidate->invited) {
        TAILQ_INSERT_TAIL(&table->invited, candidate, link);
        table->invited_count++;
    } else if (!invited && candidate->invited) {
        TAILQ_REMOVE(&table->invited, candidate, link);
        table->invited_count--;
    }
    candidate->invited = invited;
}
