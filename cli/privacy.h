/* Prints the part of `status` and `history` that describes a private run. For any other run it prints
 * nothing. Only the main thread uses it. */
#pragma once

#include "fedagg/client.h"

/* Whether the run has kept its clients' figures from this caller. */
bool fa_status_is_redacted(const fa_status *status);

void fa_print_privacy_status(const fa_status *status);

/* The epsilon spent by each round. */
bool fa_print_privacy_history(const fa_status *status, const fa_history *history, fa_error *err);
