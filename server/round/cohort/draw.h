/* A round's order of the roster. Each name's key is a hash of the seed, the round and that name alone, and
 * only as much of the order is worked out as is used. docs/guides/cohorts.md promises the formula. The draw
 * borrows the roster, and one thread at a time may use it. */
#pragma once

#include "server/round/cohort/heap.h"
#include "server/round/cohort/roster.h"

typedef struct {
    const fa_roster *roster; /* NULL if there is no roster */
    uint64_t seed, round_seed;
    fa_heap rest; /* those not drawn yet */
} fa_draw;

bool fa_draw_init(fa_draw *draw, const fa_roster *roster, uint64_t seed, fa_error *err);
void fa_draw_clear(fa_draw *draw);

/* Starts that round's order. It takes time in proportion to the roster. */
void fa_draw_shuffle(fa_draw *draw, uint64_t round);
const char *fa_draw_next(fa_draw *draw); /* NULL after the last */
uint64_t fa_draw_key(const fa_draw *draw, const char *name);
