/* A closed round's sums as one update, which a relay pushes to its parent. docs/reference/protocol.md has the
 * wire form.
 *
 * The relay's round must have trained on the parent's version, with plain FedAvg and no clipping, and it must
 * have frozen at least the tensors that the parent's ModelHeader calls frozen or local. An fa_partial belongs
 * to the thread that created it. */
#pragma once

#include "fedagg/v1/fedagg.pb-c.h"
#include "server/aggregate/fold/aggregate.h"
#include "server/round/tally.h"

typedef struct fa_partial fa_partial;

/* The aggregate must not have been collapsed. It is borrowed, and must stay as it is until fa_partial_free;
 * the tally is copied. A round in which nobody had any weight gives an abstention. */
fa_partial *fa_partial_create(const fa_aggregate *aggregate, const fa_tally *tally, fa_error *err);
void fa_partial_free(fa_partial *partial); /* accepts NULL */

/* The whole header, for fa_call_send_push_header, with its weight, metrics, tensors and `partial_sum`. The
 * rest is the caller's to set: the client, the run, the round, and any digest or upload id. */
Fedagg__V1__PushHeader fa_partial_header(const fa_partial *partial);

/* The payload is these runs of bytes, in order. None is empty, and the sums are not copied. */
const fa_section *fa_partial_sections(const fa_partial *partial, size_t *count);

/* The parent's side: adds what a header's `partial_sum`, which may be NULL, says to the update's metadata and
 * its metrics. */
bool fa_partial_read(const Fedagg__V1__PartialSum *about, fa_update_meta *meta, fa_metric *metrics,
                     fa_error *err);

/* Whether the daemon that gave this status would take sums that were made under these rules. If not, it fails
 * with FA_INVALID, and says what to change. */
bool fa_partial_check_parent(const Fedagg__V1__Status *parent, const fa_schema_rules *rules, fa_error *err);
