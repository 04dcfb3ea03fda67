/* Decides which updates a round takes. Nothing here changes the round, and the caller needs the round's lock.
 */
#pragma once

#include "server/round/round.h"

/* The verdict on a PRECHECK or a SUBMIT. It also fills in what `actions` says about that verdict. */
fa_round_verdict fa_round_check_update(const fa_round *round, const fa_round_event *event,
                                       fa_round_actions *actions, fa_error *err);

/* The earliest round whose updates can count in round `open`. */
uint64_t fa_round_oldest_taken(const fa_round *round, uint64_t open);
/* Whether an update that was made for that round could still count. */
bool fa_round_takes(const fa_round *round, uint64_t number);

/* Whether a submitted update would find a place now. It is in round.c, with the rules for closing. */
bool fa_round_has_place(const fa_round *round, uint64_t now);
