/* What releases of the Gaussian mechanism cost, by Renyi differential privacy. It assumes that every client
 * may be in every release, so it claims no amplification by sampling. Any thread may call these. */
#pragma once

#include "server/aggregate/privacy/options.h"

#define FA_MOST_RELEASES (UINT64_C(1) << 31) /* as many as a run can have rounds */

/* Returns the epsilon of that many releases, at the options' noise and delta. */
double fa_epsilon_of(const fa_privacy_options *options, uint64_t releases);

/* Returns the most releases whose epsilon is within the options' budget. */
uint64_t fa_affordable_releases(const fa_privacy_options *options);
