#include "server/store/history_reader.h"

#include "rpc/message.h"
#include "server/round/metric_map.h"
#include "server/store/ledger.h"

static bool is_left(fa_file_range range)
{
    return range.from < range.to;
}

bool fa_history_reader_has_more(const fa_history_reader *reader)
{
    return is_left(reader->ledger) || is_left(reader->rounds) || is_left(reader->evaluations);
}

void fa_history_reader_clear_page(fa_history_reader *reader)
{
    while (reader->page_rows > 0) {
        fedagg__v1__history_response__free_unpacked(reader->page[--reader->page_rows], NULL);
    }
}

static bool add_row(fa_history_reader *reader, Fedagg__V1__HistoryResponse__RowCase kind, void *message,
                    fa_error *err)
{
    Fedagg__V1__HistoryResponse row = FEDAGG__V1__HISTORY_RESPONSE__INIT;
    row.row_case = kind;
    row.round = message; /* every kind of row shares this place */
    Fedagg__V1__HistoryResponse *copy = fa_message_copy(&row.base, err);
    if (copy) {
        reader->page[reader->page_rows++] = copy;
    }
    return copy != NULL;
}

static bool add_entry(void *context, void **message, fa_error *err)
{
    fa_history_reader *reader = context;
    fa_ledger_entry entry;
    if (!fa_entry_read(*message, reader->ledger_round, &entry, err)) {
        return false;
    }
    const fa_update_meta *meta = &entry.meta;
    fa_metric_map metrics;
    Fedagg__V1__ClientRecord record = FEDAGG__V1__CLIENT_RECORD__INIT;
    record.version = meta->round + meta->staleness;
    record.staleness = meta->staleness;
    record.relayed = meta->relayed;
    record.client = (char *)meta->client;
    record.weight = meta->weight;
    record.payload_bytes = meta->payload_bytes;
    record.n_metrics = meta->metric_count;
    record.metrics = fa_metric_map_of(&metrics, &record.base, meta->metrics, meta->metric_count);
    return add_row(reader, FEDAGG__V1__HISTORY_RESPONSE__ROW_TRAINED, &record, err);
}

static bool add_event(void *context, void **message, fa_error *err)
{
    fa_history_reader *reader = context;
    const Fedagg__Store__Event *event = *message;
    switch (event->event_case) {
    case FEDAGG__STORE__EVENT__EVENT_ROUND:
        reader->ledger_round = event->round->summary->round;
        reader->ledger = (fa_file_range){0, reader->per_client ? event->round->ledger_bytes : 0};
        return add_row(reader, FEDAGG__V1__HISTORY_RESPONSE__ROW_ROUND, event->round->summary, err);
    case FEDAGG__STORE__EVENT__EVENT_CONCLUSION:
        return add_row(reader, FEDAGG__V1__HISTORY_RESPONSE__ROW_EVALUATION, event->conclusion->summary, err);
    case FEDAGG__STORE__EVENT__EVENT_REPORT:
        return !reader->per_client ||
               add_row(reader, FEDAGG__V1__HISTORY_RESPONSE__ROW_EVALUATED, event->report, err);
    default:
        return true;
    }
}

bool fa_history_reader_read(fa_history_reader *reader, fa_error *err)
{
    const fa_state *state = reader->state;
    fa_records_reading reading = {.salt = state->salt,
                                  .exact = true,
                                  .most = FA_PAGE_ROWS,
                                  .type = &fedagg__store__event__descriptor,
                                  .visit_message = add_event,
                                  .context = reader};
    fa_file_range *range = &reader->evaluations;
    fa_path path = fa_evaluations_path(state);
    if (is_left(reader->ledger)) {
        range = &reader->ledger;
        path = fa_ledger_path(state, reader->ledger_round);
        reading.type = &fedagg__store__entry__descriptor;
        reading.visit_message = add_entry;
    } else if (is_left(reader->rounds)) {
        range = &reader->rounds;
        path = fa_history_path(state);
        reading.most = reader->per_client ? 1 : FA_PAGE_ROWS;
    }
    reading.offset = range->from;
    reading.size = range->to;
    bool ok = fa_records_read(&path, &reading, err);
    range->from = reading.offset;
    return ok;
}
