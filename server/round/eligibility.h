/* Which updates the round machine takes. For the files of this folder; nothing here changes the round. */
#pragma once

#include "server/round/round.h"

/* The verdict on a PRECHECK or an OFFER. It also fills in what `actions` says about that verdict. */
fa_verdict fa_round_judge(const fa_round *round, const fa_event *event, fa_actions *actions, fa_error *err);

/* The earliest round whose updates can count in round `open`. */
uint64_t fa_round_oldest_taken(const fa_round *round, uint64_t open);
/* Whether an update that was made for that round could still count. */
bool fa_round_takes(const fa_round *round, uint64_t number);

/* round.c: whether an offer would find a place now. */
bool fa_round_has_place(const fa_round *round, uint64_t now);
