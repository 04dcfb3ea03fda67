/* Adds the noise of the Gaussian mechanism to a closed round's sums. The thread that has the aggregate calls
 * it. */
#pragma once

#include "server/aggregate/fold/aggregate.h"
#include "server/aggregate/privacy/options.h"
#include "server/base/team.h"

/* Leaves every unfrozen tensor, whether or not anybody sent it, with the mean
 *
 *     x + (the sum of the clipped deltas + noise) / --clients-per-round
 *
 * Charge the account first. It fails if the system gives no random bytes, and must then be called again: some
 * values get noise twice, and none goes without. The team's members have FA_ENGINE_SCRATCH bytes. */
bool fa_mechanism_apply(const fa_privacy_options *options, double clip_norm, uint64_t clients_per_round,
                        fa_aggregate *aggregate, fa_team *team, fa_error *err);
