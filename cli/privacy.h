/* What `status` and `history` print of a private run. Each prints nothing for any other. */
#pragma once

#include "fedagg/client.h"

/* Whether the run has kept its clients' figures from this caller. */
bool fa_status_is_redacted(const fa_status *status);

void fa_print_privacy_status(const fa_status *status);

/* The epsilon spent by each round. */
bool fa_print_privacy_history(const fa_status *status, const fa_history *history, fa_error *err);
