/* The shares of --memory-limit that do not depend on the model: threads, staging, connections, the quotas for
 * unfinished input, and the pager's window. daemon/plan.h adds the rest. Any thread may call these. */
#pragma once

#include "server/daemon/config/config.h"

enum {
    FA_CALL_BYTES = 64 << 10,  /* for a connection with one call, and for each further call */
    FA_CALLS_A_CONNECTION = 2, /* on average, under a --memory-limit that was given */
};

/* Fills in `config->shares`, and each of --threads, --memory-budget and --max-connections that was left to
 * its default. It may be called again, after a change of `run.memory_limit`. */
void fa_shares_fill(fa_config *config);

/* What one connection and its first call can take. */
uint64_t fa_connection_bytes(const fa_config *config);
