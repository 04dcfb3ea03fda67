/* Erases the updates of a round that will never be published.
 *
 * The caller holds the directory's lock, and the run must not be loaded. */
#pragma once

#include "server/store/state.h"

/* Durably removes the journal, and the ledger of the round after the newest version. After a crash or a
 * failure halfway the directory is still sound, with fewer updates, and another call completes the work. */
bool fa_erase_open_round(const fa_state *state, fa_error *err);
