/* The checks that need a whole staged tensor, for the parts that the screen marked. They run on a worker. */
#pragma once

#include "server/ingest/update.h"

bool fa_validate_staged_is_needed(const fa_staged_update *update);

/* After a refusal, `at_fault` is the tensor. */
bool fa_validate_staged(const fa_staged_update *update, const fa_version *base, const fa_entry **at_fault,
                        fa_error *err);
