/* `fedagg verify`: checks a state directory while no daemon is using it. It reads all that a start
 * reads, and also every version and history record. It changes nothing, and runs on the caller's
 * thread. */
#pragma once

#include "core/digest.h"

typedef struct {
    fa_digest_text run_id;
    uint64_t newest, versions, deltas, records, open_updates;
    bool is_relay;
    uint64_t first_version;
} fa_findings;

bool fa_verify(const char *directory, fa_findings *findings, fa_error *err);
