#include "server/store/history_reader.h"

#include "server/round/metric_map.h"
#include "server/store/ledger.h"

static bool is_left(fa_stretch stretch)
{
    return stretch.from < stretch.to;
}

bool fa_history_reader_has_more(const fa_history_reader *history_reader)
{
    return is_left(history_reader->ledger) || is_left(history_reader->rounds) ||
           is_left(history_reader->evaluations);
}

void fa_history_reader_clear_page(fa_history_reader *history_reader)
{
    while (history_reader->page_rows > 0) {
        fedagg__v1__history_response__free_unpacked(history_reader->page[--history_reader->page_rows], NULL);
    }
}

static bool add_row(fa_history_reader *history_reader, Fedagg__V1__HistoryResponse__RowCase kind,
                    void *message, fa_error *err)
{
    Fedagg__V1__HistoryResponse row = FEDAGG__V1__HISTORY_RESPONSE__INIT;
    row.row_case = kind;
    row.round = message; /* every kind of row shares this place */
    Fedagg__V1__HistoryResponse *copy = fa_record_copy(&row.base, err);
    if (copy) {
        history_reader->page[history_reader->page_rows++] = copy;
    }
    return copy != NULL;
}

static bool add_entry(fa_history_reader *history_reader, const fa_update_meta *meta, fa_error *err)
{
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
    return add_row(history_reader, FEDAGG__V1__HISTORY_RESPONSE__ROW_TRAINED, &record, err);
}

static bool visit_entry(void *context, const uint8_t *data, size_t size, fa_error *err)
{
    fa_history_reader *history_reader = context;
    Fedagg__Store__Entry *stored = fa_record_unpack(&fedagg__store__entry__descriptor, data, size, err);
    fa_ledger_entry entry;
    bool ok = stored && fa_entry_read(stored, history_reader->ledger_round, &entry, err) &&
              add_entry(history_reader, &entry.meta, err);
    fedagg__store__entry__free_unpacked(stored, NULL);
    return ok;
}

static bool add_event(fa_history_reader *history_reader, const Fedagg__Store__Event *event, fa_error *err)
{
    switch (event->event_case) {
    case FEDAGG__STORE__EVENT__EVENT_ROUND:
        history_reader->ledger_round = event->round->summary->round;
        history_reader->ledger = (fa_stretch){0, history_reader->per_client ? event->round->ledger_bytes : 0};
        return add_row(history_reader, FEDAGG__V1__HISTORY_RESPONSE__ROW_ROUND, event->round->summary, err);
    case FEDAGG__STORE__EVENT__EVENT_CONCLUSION:
        return add_row(history_reader, FEDAGG__V1__HISTORY_RESPONSE__ROW_EVALUATION,
                       event->conclusion->summary, err);
    case FEDAGG__STORE__EVENT__EVENT_REPORT:
        return !history_reader->per_client ||
               add_row(history_reader, FEDAGG__V1__HISTORY_RESPONSE__ROW_EVALUATED, event->report, err);
    default:
        return true;
    }
}

static bool visit_event(void *context, const uint8_t *data, size_t size, fa_error *err)
{
    Fedagg__Store__Event *event = fa_record_unpack(&fedagg__store__event__descriptor, data, size, err);
    bool ok = event && add_event(context, event, err);
    fedagg__store__event__free_unpacked(event, NULL);
    return ok;
}

bool fa_history_reader_read(fa_history_reader *history_reader, fa_error *err)
{
    const fa_state *state = history_reader->state;
    fa_records_reading reading = {.salt = state->salt,
                                  .exact = true,
                                  .most = FA_PAGE_ROWS,
                                  .visit = visit_event,
                                  .context = history_reader};
    fa_stretch *stretch = &history_reader->evaluations;
    fa_path path = fa_evaluations_path(state);
    if (is_left(history_reader->ledger)) {
        stretch = &history_reader->ledger;
        path = fa_ledger_path(state, history_reader->ledger_round);
        reading.visit = visit_entry;
    } else if (is_left(history_reader->rounds)) {
        stretch = &history_reader->rounds;
        path = fa_history_path(state);
        reading.most = history_reader->per_client ? 1 : FA_PAGE_ROWS;
    }
    reading.offset = stretch->from;
    reading.size = stretch->to;
    bool ok = fa_records_read(&path, &reading, err);
    stretch->from = reading.offset;
    return ok;
}
