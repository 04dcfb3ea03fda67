#include "server/round/cohort/cohort.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>

#include "core/checked.h"
#include "core/clock.h"

#define SHORTEST_ABSENCE (50 * FA_MILLISECOND)
#define LONGEST_ABSENCE (300 * FA_SECOND)
#define GRACE (2 * FA_SECOND)       /* for an invited client to come */
#define GONE_AFTER (15 * FA_SECOND) /* longer than a heartbeat's interval */

enum {
    /* A roster that is mostly offline would otherwise keep those who are online waiting for days. */
    MOST_NO_SHOWS = 2,
    CANDIDATE_BYTES = 320, /* with the longest name, and its share of the map and the line */
};

uint64_t fa_cohort_places(uint64_t clients_per_round, double over_selection)
{
    double places = (double)clients_per_round * over_selection;
    return fa_max(clients_per_round, (uint64_t)ceil(places - places * 1e-12)); /* 1.1 times 100 is 110 */
}

uint64_t fa_cohort_bytes(uint64_t places)
{
    /* Those who come late can double the places that are held. */
    return (2 * places + FA_LONGEST_LINE + FA_REMEMBERED_LOST_PLACES) * CANDIDATE_BYTES;
}

bool fa_cohort_init(fa_cohort *cohort, const fa_cohort_rules *rules, fa_error *err)
{
    *cohort = (fa_cohort){.rules = *rules};
    fa_places_init(&cohort->table);
    return fa_draw_init(&cohort->draw, rules->is_copy ? NULL : rules->roster, rules->seed, err);
}

void fa_cohort_clear(fa_cohort *cohort)
{
    fa_places_clear(&cohort->table);
    fa_draw_clear(&cohort->draw);
}

fa_cohort_counts fa_cohort_count(const fa_cohort *cohort)
{
    const uint64_t *counts = cohort->table.counts;
    return (fa_cohort_counts){cohort->table.selected, counts[FA_PLACE_ACCEPTED], counts[FA_PLACE_REFUSED],
                              counts[FA_PLACE_ABANDONED],
                              counts[FA_PLACE_RESERVED] + counts[FA_PLACE_TRAINING] +
                                  counts[FA_PLACE_SENDING] + counts[FA_PLACE_STORING]};
}

/* ---- Filling places */

static void move(fa_cohort *cohort, fa_candidate *candidate, fa_place place, uint64_t now)
{
    fa_places_move(&cohort->table, candidate, place, now + cohort->rules.abandon_after);
    if (cohort->open) {
        cohort->rules.observe(cohort->rules.context, candidate->name, place);
    }
}

/* A client that has lost its place is remembered, within reason, in case it comes late. */
bool fa_cohort_forgets(const fa_cohort *cohort, uint64_t losses)
{
    return losses > FA_REMEMBERED_LOST_PLACES && cohort->kind != FA_COHORT_NAMED;
}

static void forget_if_unneeded(fa_cohort *cohort, fa_candidate *candidate)
{
    const uint64_t *counts = cohort->table.counts;
    if (candidate->place == FA_PLACE_NONE ||
        fa_cohort_forgets(cohort, counts[FA_PLACE_REFUSED] + counts[FA_PLACE_ABANDONED])) {
        fa_places_forget(&cohort->table, candidate);
    }
}

static bool has_vacancy(const fa_cohort *cohort)
{
    return fa_places_taken(&cohort->table) + cohort->table.invited_count < cohort->places;
}

/* With no memory for it, the place stays vacant. */
static bool reserve_next(fa_cohort *cohort, uint8_t no_shows, uint64_t now)
{
    for (const char *name; (name = fa_draw_next(&cohort->draw));) {
        if (cohort->rules.is_blocked && cohort->rules.is_blocked(cohort->rules.context, name)) {
            continue;
        }
        fa_error ignored;
        fa_candidate *candidate = fa_places_add(&cohort->table, name, &ignored);
        if (!candidate) {
            return false;
        }
        if (candidate->place == FA_PLACE_NONE) {
            candidate->no_shows = no_shows;
            move(cohort, candidate, FA_PLACE_RESERVED, now);
            return true;
        }
    }
    return false;
}

static bool invite_next(fa_cohort *cohort, uint64_t now)
{
    for (fa_candidate *candidate; (candidate = fa_places_call_next(&cohort->table));) {
        if (!fa_place_is_taken(candidate->place) && now < candidate->back_at + GONE_AFTER) {
            candidate->deadline =
                fa_max(now, candidate->back_at) + fa_min(GRACE, cohort->rules.abandon_after);
            fa_places_set_invited(&cohort->table, candidate, true);
            return true;
        }
        forget_if_unneeded(cohort, candidate);
    }
    return false;
}

static void fill(fa_cohort *cohort, uint8_t no_shows, uint64_t now)
{
    bool found = cohort->kind != FA_COHORT_NAMED && !cohort->rules.is_copy;
    while (found && has_vacancy(cohort)) {
        found = no_shows < MOST_NO_SHOWS ? reserve_next(cohort, no_shows, now) || invite_next(cohort, now)
                                         : invite_next(cohort, now) || reserve_next(cohort, no_shows, now);
    }
}

static void take_away(fa_cohort *cohort, fa_candidate *candidate, fa_place fate, uint64_t now)
{
    bool never_came = candidate->place == FA_PLACE_RESERVED && fate == FA_PLACE_ABANDONED;
    uint8_t no_shows = never_came ? (uint8_t)fa_min(candidate->no_shows + 1U, MOST_NO_SHOWS) : 0;
    move(cohort, candidate, fate, now);
    forget_if_unneeded(cohort, candidate);
    fill(cohort, no_shows, now);
}

/* ---- A round's course */

void fa_cohort_begin(fa_cohort *cohort, uint64_t round)
{
    assert(!cohort->open);
    fa_places_reset(&cohort->table, !cohort->draw.roster);
    cohort->round = round;
    cohort->copied_to = 0;
    cohort->kind = FA_COHORT_NONE;
}

bool fa_cohort_restore(fa_cohort *cohort, const char *name, fa_place place, uint64_t now, fa_error *err)
{
    fa_candidate *candidate = fa_places_add(&cohort->table, name, err);
    if (candidate && candidate->place != FA_PLACE_ACCEPTED) {
        move(cohort, candidate, place, now);
        forget_if_unneeded(cohort, candidate);
    }
    return candidate != NULL;
}

bool fa_cohort_open(fa_cohort *cohort, char *const *names, size_t count, uint64_t now, fa_error *err)
{
    for (size_t i = 0; i < count; i++) { /* first, so that a failure leaves it closed */
        if (!fa_places_add(&cohort->table, names[i], err)) {
            return false;
        }
    }
    cohort->places = count > 0 ? count : cohort->rules.places;
    cohort->kind = count > 0              ? FA_COHORT_NAMED
                   : cohort->places == 0  ? FA_COHORT_NONE
                   : cohort->rules.roster ? FA_COHORT_DRAWN
                                          : FA_COHORT_ASKERS;
    cohort->open = cohort->kind != FA_COHORT_NONE;
    cohort->opened_at = now;
    for (size_t i = 0; i < count && !cohort->rules.is_copy; i++) {
        fa_candidate *candidate = fa_places_find(&cohort->table, names[i]);
        if (candidate->place == FA_PLACE_NONE) {
            move(cohort, candidate, FA_PLACE_RESERVED, now);
        }
    }
    fill(cohort, 0, now);
    return true;
}

void fa_cohort_close(fa_cohort *cohort, uint64_t now)
{
    cohort->last_length = cohort->open ? now - cohort->opened_at : cohort->last_length;
    cohort->open = false;
    for (fa_candidate *candidate; (candidate = TAILQ_FIRST(&cohort->table.timed));) {
        move(cohort, candidate, FA_PLACE_ABANDONED, now);
    }
}

void fa_cohort_resize(fa_cohort *cohort, uint64_t places, uint64_t now)
{
    cohort->rules.places = places;
    if (cohort->open && cohort->kind != FA_COHORT_NAMED) {
        cohort->places = places;
        fill(cohort, 0, now);
    }
}

void fa_cohort_resume(fa_cohort *cohort, uint64_t since, uint64_t now)
{
    fa_candidate *candidate;
    TAILQ_FOREACH (candidate, &cohort->table.timed, link) {
        candidate->deadline = fa_min(candidate->deadline + (now - since), now + cohort->rules.abandon_after);
    }
    cohort->opened_at = fa_min(cohort->opened_at + (now - since), now);
}

static bool end_invitations(fa_cohort *cohort, uint64_t now)
{
    bool any = false;
    for (fa_candidate *candidate = TAILQ_FIRST(&cohort->table.invited), *next; candidate; candidate = next) {
        next = TAILQ_NEXT(candidate, link);
        if (candidate->deadline <= now) {
            fa_places_set_invited(&cohort->table, candidate, false);
            forget_if_unneeded(cohort, candidate);
            any = true;
        }
    }
    if (any) {
        fill(cohort, MOST_NO_SHOWS, now);
    }
    return any;
}

bool fa_cohort_tick(fa_cohort *cohort, uint64_t now, uint64_t *next)
{
    *next = UINT64_MAX;
    if (!cohort->open || cohort->rules.is_copy) {
        return false;
    }
    bool freed = end_invitations(cohort, now);
    fa_candidate *candidate;
    while ((candidate = TAILQ_FIRST(&cohort->table.timed)) && candidate->deadline <= now) {
        take_away(cohort, candidate, FA_PLACE_ABANDONED, now);
        freed = true;
    }
    *next = candidate ? candidate->deadline : *next;
    TAILQ_FOREACH (candidate, &cohort->table.invited, link) {
        *next = fa_min(*next, candidate->deadline);
    }
    return freed;
}

/* ---- Copies */

void fa_cohort_forget(fa_cohort *copy)
{
    copy->open = false;
    fa_cohort_begin(copy, copy->round);
}

void fa_cohort_restore_losses(fa_cohort *copy, uint64_t refused, uint64_t abandoned)
{
    fa_places_set_losses(&copy->table, refused, abandoned);
}

bool fa_cohort_take_over(fa_cohort *cohort, const fa_cohort *copy, uint64_t idle_since, uint64_t now,
                         fa_error *err)
{
    cohort->open = false;
    fa_cohort_begin(cohort, copy->round);
    fa_candidate *candidate;
    LIST_FOREACH (candidate, &cohort->table.known, known) {
        candidate->back_at += now - idle_since;
    }
    if (!fa_places_copy(&cohort->table, &copy->table, err)) {
        return false;
    }
    cohort->kind = copy->kind;
    cohort->open = copy->open;
    cohort->places = copy->places;
    cohort->opened_at = copy->opened_at;
    cohort->last_length = copy->last_length;
    /* A copy knows of a client with no place only if an admin has named it. */
    LIST_FOREACH (candidate, &copy->table.known, known) {
        if (cohort->open && candidate->place == FA_PLACE_NONE) {
            move(cohort, fa_places_find(&cohort->table, candidate->name), FA_PLACE_RESERVED, now);
        }
    }
    if (cohort->open) {
        fill(cohort, 0, now);
    }
    return true;
}

/* ---- Clients */

bool fa_cohort_is_unlisted(const fa_cohort *cohort, const char *name)
{
    return cohort->kind == FA_COHORT_DRAWN && !fa_roster_has(cohort->rules.roster, name);
}

static bool is_eligible(const fa_cohort *cohort, const fa_candidate *candidate, const char *name)
{
    return cohort->kind == FA_COHORT_NAMED ? candidate && candidate->place != FA_PLACE_NONE
                                           : !fa_cohort_is_unlisted(cohort, name);
}

static bool may_take_place(const fa_cohort *cohort, const fa_candidate *candidate, const char *name)
{
    return (candidate && (fa_place_is_taken(candidate->place) || candidate->invited)) ||
           (has_vacancy(cohort) && is_eligible(cohort, candidate, name));
}

/* Gives a place to a client that may take one. A place's time starts again with each step forward, and only
 * then. */
static bool advance(fa_cohort *cohort, const char *name, fa_place place, uint64_t now, fa_error *err)
{
    fa_candidate *candidate = fa_places_add(&cohort->table, name, err);
    if (candidate && (!fa_place_is_taken(candidate->place) || candidate->place < place)) {
        move(cohort, candidate, place, now);
    }
    return candidate != NULL;
}

/* About a quarter of a round, and spread out so that a crowd does not come back together. */
static uint64_t choose_absence(fa_cohort *cohort, uint64_t now)
{
    uint64_t length = fa_max(now - cohort->opened_at, cohort->last_length);
    uint64_t longest = fa_min(cohort->rules.abandon_after / 4, LONGEST_ABSENCE);
    uint64_t absence = fa_min(fa_max(length / 4, SHORTEST_ABSENCE), longest);
    uint64_t spread = cohort->denials++ * 157 % 256;
    return fa_max(absence - absence / 512 * spread, FA_MILLISECOND);
}

/* The line is first come, first served. With a roster, those who have had no place yet come first, in its
 * order. */
static void line_up(fa_cohort *cohort, const char *name, uint64_t back_at)
{
    fa_error ignored;
    fa_candidate *candidate = fa_places_add(&cohort->table, name, &ignored);
    if (!candidate) {
        return;
    }
    candidate->back_at = back_at;
    bool by_draw = cohort->kind == FA_COHORT_DRAWN && candidate->place == FA_PLACE_NONE;
    uint64_t key = by_draw ? fa_draw_key(&cohort->draw, name) / 2 : UINT64_MAX / 2 + cohort->denials;
    if (!candidate->in_line && !fa_places_line_up(&cohort->table, candidate, key)) {
        forget_if_unneeded(cohort, candidate);
    }
}

uint64_t fa_cohort_ask(fa_cohort *cohort, const char *name, bool stays, uint64_t now)
{
    const fa_candidate *candidate = fa_places_find(&cohort->table, name);
    fa_error ignored;
    if (!cohort->open || (may_take_place(cohort, candidate, name) &&
                          advance(cohort, name, FA_PLACE_TRAINING, now, &ignored))) {
        return 0;
    }
    uint64_t absence = choose_absence(cohort, now);
    if (cohort->kind != FA_COHORT_NAMED && !fa_cohort_is_unlisted(cohort, name)) {
        line_up(cohort, name, stays ? now : now + absence);
    }
    return absence;
}

void fa_cohort_keep_waiting(fa_cohort *cohort, const char *name, uint64_t now)
{
    fa_candidate *candidate = fa_places_find(&cohort->table, name);
    if (candidate) {
        candidate->back_at = now;
    }
}

bool fa_cohort_admit(fa_cohort *cohort, const char *name, uint64_t now, fa_error *err)
{
    if (!cohort->open) {
        return true;
    }
    const fa_places *table = &cohort->table;
    const fa_candidate *candidate = fa_places_find(table, name);
    bool had_place = candidate && candidate->place != FA_PLACE_NONE;
    /* An update in hand is worth more than a successor who has not even come. */
    bool is_needed = fa_places_taken(table) - table->counts[FA_PLACE_RESERVED] < cohort->places;
    if (may_take_place(cohort, candidate, name) || (had_place && is_needed)) {
        return advance(cohort, name, FA_PLACE_SENDING, now, err);
    }
    return fa_cohort_fail_unselected(cohort, name, err);
}

bool fa_cohort_fail_unselected(const fa_cohort *cohort, const char *name, fa_error *err)
{
    const fa_candidate *candidate = fa_places_find(&cohort->table, name);
    bool had_place = candidate && candidate->place != FA_PLACE_NONE;
    return fa_fail(err, FA_NOT_SELECTED, "'%s' has no place in round %" PRIu64 ": %s", name, cohort->round,
                   had_place                             ? "its place has gone to another client"
                   : fa_cohort_is_unlisted(cohort, name) ? "it is not on the roster"
                                                         : "other clients were selected");
}

void fa_cohort_move(fa_cohort *cohort, const char *name, fa_place place, uint64_t now)
{
    /* A copy may lose the place while the update is being stored, and then the update does not count. */
    if (cohort->open && (!cohort->rules.is_copy || place == FA_PLACE_ACCEPTED)) {
        fa_candidate *candidate = fa_places_find(&cohort->table, name);
        assert(candidate && fa_place_is_taken(candidate->place));
        move(cohort, candidate, place, now);
    }
}

bool fa_cohort_refuse(fa_cohort *cohort, const char *name, uint64_t now)
{
    fa_candidate *candidate = fa_places_find(&cohort->table, name);
    bool is_out = cohort->open && !cohort->rules.is_copy && candidate && fa_place_is_timed(candidate->place);
    if (is_out) {
        take_away(cohort, candidate, FA_PLACE_REFUSED, now);
    }
    return is_out;
}
