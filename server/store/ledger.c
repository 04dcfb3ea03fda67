#include "server/store/ledger.h"

#include <string.h>

void fa_entry_describe(const fa_update_meta *meta, uint64_t elapsed, fa_stored_entry *stored)
{
    for (size_t i = 0; i < meta->metric_count; i++) {
        fedagg__store__metric__init(stored->metric_rows[i] = &stored->metrics[i]);
        stored->metrics[i].name = (char *)meta->metrics[i].name;
        stored->metrics[i].value = meta->metrics[i].value;
        stored->metrics[i].weight = meta->metrics[i].weight;
    }
    Fedagg__Store__Entry *entry = &stored->message;
    fedagg__store__entry__init(entry);
    entry->client = (char *)meta->client;
    entry->weight = meta->weight;
    entry->header_hash = meta->header_hash;
    entry->digest = (ProtobufCBinaryData){sizeof meta->digest.bytes, (uint8_t *)meta->digest.bytes};
    entry->payload_bytes = meta->payload_bytes;
    entry->n_metrics = meta->metric_count;
    entry->metrics = stored->metric_rows;
    entry->elapsed = elapsed;
    entry->staleness = meta->staleness;
    entry->relayed = meta->relayed;
    entry->attempt = meta->attempt;
    entry->check_word = meta->check_word;
}

bool fa_entry_read(const Fedagg__Store__Entry *stored, uint64_t round, fa_ledger_entry *entry, fa_error *err)
{
    if (!stored || stored->n_metrics > FA_MAX_METRICS || stored->digest.len != sizeof(fa_digest) ||
        stored->staleness >= round) {
        return fa_fail(err, FA_CORRUPT, "it is corrupt: an entry is malformed");
    }
    entry->position = stored->position;
    entry->elapsed = stored->elapsed;
    entry->meta = (fa_update_meta){.client = stored->client,
                                   .round = round - stored->staleness,
                                   .staleness = stored->staleness,
                                   .weight = stored->weight,
                                   .metrics = entry->metrics,
                                   .metric_count = stored->n_metrics,
                                   .payload_bytes = stored->payload_bytes,
                                   .relayed = stored->relayed,
                                   .attempt = stored->attempt,
                                   .check_word = stored->check_word,
                                   .header_hash = stored->header_hash};
    memcpy(entry->meta.digest.bytes, stored->digest.data, sizeof(fa_digest));
    for (size_t i = 0; i < stored->n_metrics; i++) {
        entry->metrics[i] =
            (fa_metric){stored->metrics[i]->name, stored->metrics[i]->value, stored->metrics[i]->weight};
    }
    return true;
}

typedef struct {
    uint64_t round;
    fa_entry_visitor *visit;
    void *context;
} ledger_reading;

static bool visit_entry(void *context, void **message, fa_error *err)
{
    const ledger_reading *reading = context;
    fa_ledger_entry entry;
    return fa_entry_read(*message, reading->round, &entry, err) &&
           reading->visit(reading->context, &entry, err);
}

bool fa_ledger_read(const fa_path *path, uint64_t salt, uint64_t round, uint64_t size,
                    fa_entry_visitor *visit, void *context, fa_error *err)
{
    ledger_reading inner = {round, visit, context};
    fa_records_reading reading = {.salt = salt,
                                  .size = size,
                                  .exact = true,
                                  .type = &fedagg__store__entry__descriptor,
                                  .visit_message = visit_entry,
                                  .context = &inner};
    return size == 0 || fa_records_read(path, &reading, err);
}

/* The temporary file lies beside the original, where a start removes such files. */
bool fa_ledger_copy(const fa_state *from, const fa_state *to, uint64_t round, fa_error *err)
{
    fa_path original = fa_ledger_path(from, round);
    fa_temp_file copy;
    if (!fa_temp_file_begin(&copy, original.text, err)) {
        return false;
    }
    copy.path = fa_ledger_path(to, round);
    return fa_temp_file_end(&copy, fa_temp_file_append_file(&copy, original.text, err), err);
}
