/* The offline check of a state directory: all that a start reads, and then what a start has no need of. */
#pragma once

#include "core/digest.h"

typedef struct {
    fa_digest_text run_id;
    uint64_t newest, versions, records, open_updates;
    bool is_relay;
    uint64_t first_version;
} fa_findings;

bool fa_verify(const char *directory, fa_findings *findings, fa_error *err);
