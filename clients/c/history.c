/* The history comes as a stream of rows, with no way to ask for the rest, so a broken attempt starts again.
 */
#include <stdlib.h>

#include "clients/c/exchange.h"
#include "core/checked.h"
#include "core/grow.h"
#include "core/names.h"
#include "rpc/json.h"

#define MAX_HISTORY_BYTES (256 * FA_MIB)

enum {
    ROW_OVERHEAD = 32 /* bytes, so that empty rows reach the limit too */
};

typedef struct {
    fa_client_call exchange;
    uint64_t bytes;   /* of this attempt */
    size_t most_rows; /* of any attempt */
} history_fetch;

void fa_kept_history_clear(fa_kept_history *history)
{
    for (size_t i = 0; i < history->count; i++) {
        fa_kept_clear(&history->rows[i]);
    }
    fa_kept_clear(&history->lists);
    free(history->rows);
    *history = (fa_kept_history){0};
}

static bool begin(fa_client_call *exchange, fa_error *err)
{
    (void)err;
    history_fetch *self = FA_OWNER(exchange, history_fetch, exchange);
    fa_kept_history_clear(&exchange->client->history);
    self->bytes = 0;
    return true;
}

static bool on_message(fa_client_call *exchange, const ProtobufCMessage *message, fa_error *err)
{
    history_fetch *self = FA_OWNER(exchange, history_fetch, exchange);
    fa_kept_history *history = &exchange->client->history;
    self->bytes += ROW_OVERHEAD + protobuf_c_message_get_packed_size(message);
    if (self->bytes > MAX_HISTORY_BYTES) {
        return fa_fail(err, FA_LIMIT_EXCEEDED, "the history is over %s",
                       fa_name_bytes(MAX_HISTORY_BYTES).text);
    }
    if (history->count == self->most_rows) {
        self->most_rows++;
        exchange->progressed = true;
    }
    if (!FA_GROW(history->rows, history->count, history->capacity, err)) {
        return false;
    }
    fa_kept *row = &history->rows[history->count++];
    *row = (fa_kept){0};
    return fa_keep_message(row, message, err) != NULL;
}

static const Fedagg__V1__HistoryResponse *row_at(const fa_kept_history *history, size_t index)
{
    return (const Fedagg__V1__HistoryResponse *)history->rows[index].message;
}

static bool make_view(fa_kept_history *history)
{
    fa_kept *lists = &history->lists;
    const fa_round_summary **rounds = fa_keep_array(lists, history->count, sizeof *rounds);
    const fa_evaluation_summary **evaluations = fa_keep_array(lists, history->count, sizeof *evaluations);
    const fa_client_record **clients = fa_keep_array(lists, history->count, sizeof *clients);
    fa_history *view = &history->view;
    *view = (fa_history){.rounds = rounds, .evaluations = evaluations, .clients = clients};
    bool ok = rounds && evaluations && clients;
    for (size_t i = 0; ok && i < history->count; i++) {
        const Fedagg__V1__HistoryResponse *row = row_at(history, i);
        switch (row->row_case) {
        case FEDAGG__V1__HISTORY_RESPONSE__ROW_ROUND:
            ok = (rounds[view->round_count++] = fa_view_round(lists, row->round)) != NULL;
            break;
        case FEDAGG__V1__HISTORY_RESPONSE__ROW_EVALUATION:
            ok = (evaluations[view->evaluation_count++] = fa_view_evaluation(lists, row->evaluation)) != NULL;
            break;
        case FEDAGG__V1__HISTORY_RESPONSE__ROW_TRAINED:
            ok = (clients[view->client_count++] = fa_view_client(lists, row->trained, false)) != NULL;
            break;
        case FEDAGG__V1__HISTORY_RESPONSE__ROW_EVALUATED:
            ok = (clients[view->client_count++] = fa_view_client(lists, row->evaluated, true)) != NULL;
            break;
        default: /* something from a newer server */
            break;
        }
    }
    return ok;
}

const fa_history *fa_client_history(fa_client *client, bool per_client, fa_error *err)
{
    static const fa_client_call_steps steps = {&fa_method_history, begin, on_message, .ends_with_call = true};
    Fedagg__V1__HistoryRequest request = FEDAGG__V1__HISTORY_REQUEST__INIT;
    request.per_client = per_client;
    history_fetch self = {{client, &steps, &request.base}};
    if (fa_client_call_run(&self.exchange, err) && (make_view(&client->history) || fa_fail_memory(err))) {
        return &client->history.view;
    }
    fa_kept_history_clear(&client->history);
    return NULL;
}

/* ---- JSON */

static bool append(json_t *lists, const char *list, const ProtobufCMessage *message, const char *kind)
{
    json_t *item = fa_message_to_json(message);
    return json_array_append_new(json_object_get(lists, list), item) == 0 &&
           (!kind || json_object_set_new(item, "kind", json_string(kind)) == 0);
}

static bool append_row(json_t *lists, const Fedagg__V1__HistoryResponse *row)
{
    switch (row->row_case) {
    case FEDAGG__V1__HISTORY_RESPONSE__ROW_ROUND:
        return append(lists, "rounds", &row->round->base, NULL);
    case FEDAGG__V1__HISTORY_RESPONSE__ROW_EVALUATION:
        return append(lists, "evaluations", &row->evaluation->base, NULL);
    case FEDAGG__V1__HISTORY_RESPONSE__ROW_TRAINED:
        return append(lists, "clients", &row->trained->base, "trained");
    case FEDAGG__V1__HISTORY_RESPONSE__ROW_EVALUATED:
        return append(lists, "clients", &row->evaluated->base, "evaluated");
    default:
        return true;
    }
}

char *fa_history_json(const fa_history *history, fa_error *err)
{
    const fa_kept_history *kept = (const fa_kept_history *)history;
    json_t *lists = json_pack("{s:[], s:[], s:[]}", "rounds", "evaluations", "clients");
    for (size_t i = 0; lists && i < kept->count; i++) {
        if (!append_row(lists, row_at(kept, i))) {
            json_decref(lists);
            lists = NULL;
        }
    }
    return fa_json_line(lists, err);
}
