/* How far the journal is known to have come, kept apart from it.
 *
 * A journal that has lost its last file, or the end of it, looks like one that a crash cut short. The witness
 * tells them apart. It is written only after the journal's sync and is never synced itself, so it may lag or
 * be torn, but it never runs ahead. */
#pragma once

#include "server/store/state.h"

int fa_witness_open(const fa_state *state, fa_error *err); /* a descriptor, or -1 */
void fa_witness_note(int witness, const fa_state *state, uint64_t round, uint64_t updates);
/* Durably, so that the journal may then lose updates. */
bool fa_witness_remove(const fa_state *state, fa_error *err);

/* How many updates of that round are known to have been acknowledged. A daemon may be running meanwhile. */
uint64_t fa_witness_count(const fa_state *state, uint64_t round);

/* Fails if more was acknowledged than that many updates of that round. */
bool fa_witness_check(const fa_state *state, uint64_t round, uint64_t updates, fa_error *err);
