#include "server/store/history_reader.h"

#include "server/round/metric_map.h"
#include "server/store/entry.h"

static bool is_left(fa_stretch stretch)
{
    return stretch.from < stretch.to;
}

bool fa_chronicle_has_more(const fa_chronicle *chronicle)
{
    return is_left(chronicle->ledger) || is_left(chronicle->rounds) || is_left(chronicle->evaluations);
}

void fa_chronicle_clear_page(fa_chronicle *chronicle)
{
    while (chronicle->page_rows > 0) {
        fedagg__v1__history_response__free_unpacked(chronicle->page[--chronicle->page_rows], NULL);
    }
}

static bool add_row(fa_chronicle *chronicle, Fedagg__V1__HistoryResponse__RowCase kind, void *message,
                    fa_error *err)
{
    Fedagg__V1__HistoryResponse row = FEDAGG__V1__HISTORY_RESPONSE__INIT;
    row.row_case = kind;
    row.round = message; /* every kind of row shares this place */
    Fedagg__V1__HistoryResponse *copy = fa_record_copy(&row.base, err);
    if (copy) {
        chronicle->page[chronicle->page_rows++] = copy;
    }
    return copy != NULL;
}

static bool add_entry(fa_chronicle *chronicle, const fa_claim *claim, fa_error *err)
{
    fa_metric_map metrics;
    Fedagg__V1__ClientRecord record = FEDAGG__V1__CLIENT_RECORD__INIT;
    record.version = claim->round + claim->staleness;
    record.staleness = claim->staleness;
    record.relayed = claim->relayed;
    record.client = (char *)claim->client;
    record.weight = claim->weight;
    record.payload_bytes = claim->payload_bytes;
    record.n_metrics = claim->metric_count;
    record.metrics = fa_metric_map_of(&metrics, &record.base, claim->metrics, claim->metric_count);
    return add_row(chronicle, FEDAGG__V1__HISTORY_RESPONSE__ROW_TRAINED, &record, err);
}

static bool visit_entry(void *context, const uint8_t *data, size_t size, fa_error *err)
{
    fa_chronicle *chronicle = context;
    Fedagg__Store__Entry *stored = fa_record_unpack(&fedagg__store__entry__descriptor, data, size, err);
    fa_ledger_entry entry;
    bool ok = stored && fa_entry_read(stored, chronicle->ledger_round, &entry, err) &&
              add_entry(chronicle, &entry.claim, err);
    fedagg__store__entry__free_unpacked(stored, NULL);
    return ok;
}

static bool add_event(fa_chronicle *chronicle, const Fedagg__Store__Event *event, fa_error *err)
{
    switch (event->event_case) {
    case FEDAGG__STORE__EVENT__EVENT_ROUND:
        chronicle->ledger_round = event->round->summary->round;
        chronicle->ledger = (fa_stretch){0, chronicle->per_client ? event->round->ledger_bytes : 0};
        return add_row(chronicle, FEDAGG__V1__HISTORY_RESPONSE__ROW_ROUND, event->round->summary, err);
    case FEDAGG__STORE__EVENT__EVENT_CONCLUSION:
        return add_row(chronicle, FEDAGG__V1__HISTORY_RESPONSE__ROW_EVALUATION, event->conclusion->summary,
                       err);
    case FEDAGG__STORE__EVENT__EVENT_REPORT:
        return !chronicle->per_client ||
               add_row(chronicle, FEDAGG__V1__HISTORY_RESPONSE__ROW_EVALUATED, event->report, err);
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

bool fa_chronicle_read(fa_chronicle *chronicle, fa_error *err)
{
    const fa_state *state = chronicle->state;
    fa_records_reading reading = {
        .salt = state->salt, .exact = true, .most = FA_PAGE_ROWS, .visit = visit_event, .context = chronicle};
    fa_stretch *stretch = &chronicle->evaluations;
    fa_path path = fa_evaluations_path(state);
    if (is_left(chronicle->ledger)) {
        stretch = &chronicle->ledger;
        path = fa_ledger_path(state, chronicle->ledger_round);
        reading.visit = visit_entry;
    } else if (is_left(chronicle->rounds)) {
        stretch = &chronicle->rounds;
        path = fa_history_path(state);
        reading.most = chronicle->per_client ? 1 : FA_PAGE_ROWS;
    }
    reading.offset = stretch->from;
    reading.size = stretch->to;
    bool ok = fa_records_read(&path, &reading, err);
    stretch->from = reading.offset;
    return ok;
}
