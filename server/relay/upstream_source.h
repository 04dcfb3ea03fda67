/* The source of a relay's versions, which are those of its parent. The upstream worker fetches a version and
 * supplies it to the publisher, which owns it from then on. */
#pragma once

#include "server/run/publisher.h"

/* What became of the sum that the relay made of a round. */
typedef enum {
    FA_OUTCOME_COUNTED,
    FA_OUTCOME_UNCONFIRMED, /* The parent is so far ahead that it has forgotten the round. */
    FA_OUTCOME_LATE,
    FA_OUTCOME_DISCARDED, /* The parent discarded its whole round. */
} fa_outcome;

typedef struct {
    uint64_t number;
    fa_model *changes;  /* The tensors that differ from the relay's newest version. They have been checked. */
    fa_outcome outcome; /* This is about the relay's current round. */
    /* If it came as deltas: their number, and for each tensor that came so, the bytes of them all as U8. */
    uint32_t delta_count;
    fa_model *deltas;
} fa_upstream_version;

/* After success, the publisher owns the version's `changes` and `deltas`. */
bool fa_upstream_source_supply(fa_run *run, const fa_upstream_version *version, fa_error *err);
