/* The most memory and disk that a run can need. docs/reference/limits.md explains each term. */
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
    uint64_t memory; /* all of those */
    uint64_t quotas; /* on top, if peers fill all that holds unfinished headers and messages */

    uint64_t versions; /* on disk */
    uint64_t journal;  /* with its checkpoints, and without uploads that are under way */
    uint64_t upload;   /* for each of those, if it is dense */
} fa_plan;

/* It assumes a connection for each client of a round. */
fa_plan fa_plan_make(const fa_config *config, const fa_schema *schema);

/* The disk that a round takes under a rule that keeps all its updates, and 0 under any other rule. */
uint64_t fa_plan_buffered_bytes(const fa_config *config, const fa_schema *schema);

/* Fails with FA_LIMIT_EXCEEDED if the rule keeps a round's updates on disk, and they might not fit. */
bool fa_plan_check_disk(const fa_config *config, const fa_schema *schema, uint64_t budget, uint64_t free,
                        fa_error *err);

/* How much a round's journal grows before a checkpoint replaces it. */
uint64_t fa_plan_journal_limit(const fa_schema *schema);
