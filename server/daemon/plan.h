/* Works out the most memory and disk that a run can need, and so divides --memory-limit. What cannot be paged
 * comes first, and the run's large arrays get the rest. docs/reference/limits.md explains each term.
 * It keeps no state, so any thread may call it. */
#pragma once

#include "server/daemon/config/config.h"
#include "server/model/schema.h"

typedef struct {
    /* Resident memory. The first three leave out each array that is paged. */
    uint64_t models; /* the one in memory, and one that is being received */
    uint64_t sums;
    uint64_t algorithm; /* what the rule and the optimiser need besides */
    uint64_t window;    /* for the pages of scratch files and of model files */
    uint64_t staging;
    uint64_t overhead; /* the program, and its tables of tensors */
    uint64_t connections, clients;
    uint64_t quotas; /* if callers fill every buffer for unfinished headers and messages */
    uint64_t memory; /* the sum of those; the quotas are part of it only if --memory-limit was given */

    uint64_t fixed;     /* the part of the limit that no array can have */
    uint64_t allowance; /* what the arrays can have */
    bool all_fit;       /* no array is paged, not even a model that is being received */

    /* Disk. */
    uint64_t scratch;
    uint64_t versions;
    uint64_t journal;      /* with its checkpoints, and without uploads that are under way */
    uint64_t upload;       /* for each upload that is under way, if it is dense */
    uint64_t least_stored; /* what rounds cannot do without, besides the scratch files */

    /* What a round reads from scratch files, and again what it writes to them, if it folds dense updates in
     * full batches. */
    uint64_t scratch_io;
} fa_plan;

/* Unless --memory-limit was given, it assumes a connection for each client of a round. */
fa_plan fa_plan_make(const fa_config *config, const fa_schema *schema);

/* The least --memory-limit from `from` upwards that is enough, as a multiple of `unit`. */
uint64_t fa_plan_least_limit(const fa_config *config, const fa_schema *schema, uint64_t from, uint64_t unit);
