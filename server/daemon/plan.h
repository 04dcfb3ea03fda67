/* Works out the most memory and disk that a run can need. docs/reference/limits.md explains each term.
 * It keeps no state, so any thread may call it. */
#pragma once

#include "server/daemon/config/config.h"
#include "server/model/schema.h"

typedef struct {
    uint64_t models; /* the one in memory, and its file while it is being loaded */
    uint64_t sums;
    uint64_t algorithm; /* what the rule and the optimiser need besides */
    uint64_t staging;
    uint64_t overhead; /* the program, and its tables of tensors */
    uint64_t connections, clients;
    uint64_t memory; /* the sum of the terms above */
    uint64_t quotas; /* more memory, if callers fill every buffer for unfinished headers and messages */

    uint64_t versions; /* on disk */
    uint64_t journal;  /* with its checkpoints, and without uploads that are under way */
    uint64_t upload;   /* for each upload that is under way, if it is dense */
} fa_plan;

/* It assumes a connection for each client of a round. */
fa_plan fa_plan_make(const fa_config *config, const fa_schema *schema);
