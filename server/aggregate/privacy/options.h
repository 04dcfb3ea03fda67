/* What a private run asks of its options. Those that it cannot be combined with are in rules/conflicts.c. */
#pragma once

#include "server/daemon/config/config.h"

static inline bool fa_is_private(const fa_config *config)
{
    return config->privacy.noise > 0;
}

bool fa_privacy_check_options(const fa_config *config, fa_error *err);
/* Fails if the run is private, and a round with that many updates is larger than its size. */
bool fa_privacy_check_size(const fa_config *config, uint64_t updates, fa_error *err);
