/* Reads a request's record while its call is still open. Both accept a NULL request, and give 0 for whatever
 * is not being measured. */
#pragma once

#include "fedagg/cost.h"

/* The wall time so far in the phase of that name, such as "Receive", which has ended or is the innermost. */
uint64_t fa_request_time_in(const fa_request *request, const char *phase, uint64_t now);
uint64_t fa_request_bytes(const fa_request *request, fa_bytes_kind kind);
