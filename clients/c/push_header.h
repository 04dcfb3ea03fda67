/* Builds an update's header in its wire form, once for all attempts. The upload owns it, and uses it on the
 * caller's thread. */
#pragma once

#include "clients/c/payload.h"
#include "fedagg/client.h"
#include "rpc/aggregator.h"

typedef struct {
    Fedagg__V1__PushHeader whole; /* its `tensors` and `metrics` point into these: */
    Fedagg__V1__Tensor *tensors;
    Fedagg__V1__PushHeader__MetricsEntry *metrics;
} fa_push_header;

/* Borrows every name and shape. Call fa_push_header_clear even if it fails. */
bool fa_push_header_init(fa_push_header *header, const fa_update *update, const fa_payload *payload,
                         fa_error *err);
void fa_push_header_clear(fa_push_header *header);

/* A header leaves out a metric for whose value the server would refuse the whole update, such as a NaN. */
bool fa_push_header_takes(const fa_figure *metric);
