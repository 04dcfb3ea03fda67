/* The checks that need a whole staged tensor, for the parts that validate_stream.h has marked. They may read
 * files, so a disk worker runs them while the push waits. */
#pragma once

#include "server/ingest/update.h"

bool fa_validate_staged_is_needed(const fa_staged_update *update);

/* After a refusal, `at_fault` is the tensor. */
bool fa_validate_staged(const fa_staged_update *update, const fa_version *base, const fa_entry **at_fault,
                        fa_error *err);
