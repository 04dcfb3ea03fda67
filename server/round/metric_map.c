#include "server/round/metric_map.h"

#include <string.h>

void *fa_metric_map_of(fa_metric_map *map, const ProtobufCMessage *message, const fa_metric *metrics,
                       size_t count)
{
    const ProtobufCFieldDescriptor *field =
        protobuf_c_message_descriptor_get_field_by_name(message->descriptor, "metrics");
    for (size_t i = 0; i < count; i++) {
        map->entries[i] = (fa_metric_entry){PROTOBUF_C_MESSAGE_INIT(field->descriptor),
                                            (char *)metrics[i].name, metrics[i].value};
        map->rows[i] = &map->entries[i];
    }
    return map->rows;
}

void *fa_metric_map_of_means(fa_metric_map *map, const ProtobufCMessage *message, const fa_tally *tally)
{
    fa_metric means[FA_TALLY_METRICS];
    size_t shared = 0;
    size_t sole = 0;
    for (size_t i = 0; i < tally->metric_count; i++) {
        sole += tally->metrics[i].senders > 1;
    }
    for (size_t i = 0; i < tally->metric_count; i++) {
        means[tally->metrics[i].senders > 1 ? shared++ : sole++] =
            (fa_metric){tally->metrics[i].name, fa_tally_value(tally, i)};
    }
    return fa_metric_map_of(map, message, means, tally->metric_count);
}

bool fa_metric_map_read(const void *rows, size_t count, fa_metric metrics[FA_MAX_METRICS], fa_error *err)
{
    if (count > FA_MAX_METRICS) {
        return fa_fail(err, FA_BAD_METRIC, "expected at most %d metrics, got %zu", FA_MAX_METRICS, count);
    }
    for (size_t i = 0; i < count; i++) {
        const fa_metric_entry *entry;
        memcpy(&entry, (const char *)rows + i * sizeof entry, sizeof entry);
        metrics[i] = (fa_metric){entry->key, entry->value};
    }
    return true;
}
