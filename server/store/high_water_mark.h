/* How far the journal is known to have come, kept apart from it.
 *
 * A journal that has lost its last file, or the end of it, looks like one that a crash cut short. The
 * high-water mark tells them apart. It is written only after the journal's sync and is never synced itself,
 * so it may lag or be torn, but it never runs ahead. Only the thread that commits updates writes it. */
#pragma once

#include "server/store/state.h"

int fa_high_water_mark_open(const fa_state *state, fa_error *err); /* a descriptor, or -1 */
void fa_high_water_mark_note(int high_water_mark, const fa_state *state, uint64_t round, uint64_t updates);
/* Durably, so that the journal may then lose updates. */
bool fa_high_water_mark_remove(const fa_state *state, fa_error *err);

/* How many updates of that round are known to have been acknowledged. A daemon may be running meanwhile. */
uint64_t fa_high_water_mark_count(const fa_state *state, uint64_t round);

/* Fails if more was acknowledged than that many updates of that round. */
bool fa_high_water_mark_check(const fa_state *state, uint64_t round, uint64_t updates, fa_error *err);
