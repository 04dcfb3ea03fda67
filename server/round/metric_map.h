/* Metrics to and from a message's map<string, double>. protobuf-c gives each such map an entry type of its
 * own, all with one layout, so the rows pass as `void *`. Nothing is allocated, and any thread may call
 * these. */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "server/round/tally.h"

typedef struct {
    ProtobufCMessage base;
    char *key;
    double value;
} __attribute__((may_alias)) fa_metric_entry;

/* The memory that a map's field points into. */
typedef struct {
    fa_metric_entry entries[FA_TALLY_METRICS], *rows[FA_TALLY_METRICS];
} fa_metric_map;

/* Each returns the rows for `message`'s field called "metrics". */
void *fa_metric_map_of(fa_metric_map *map, const ProtobufCMessage *message, const fa_metric *metrics,
                       size_t count);
/* The metrics that only one client sent come last, in the tally's order, so that they can be cut off. */
void *fa_metric_map_of_means(fa_metric_map *map, const ProtobufCMessage *message, const fa_tally *tally);

/* The metrics borrow their names. Fails with FA_BAD_METRIC if there are too many. */
bool fa_metric_map_read(const void *rows, size_t count, fa_metric metrics[FA_MAX_METRICS], fa_error *err);
