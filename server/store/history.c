#include "server/store/history.h"

#include <inttypes.h>

#include "core/checked.h"

void fa_history_init(fa_history_log *history, const fa_state *state)
{
    *history = (fa_history_log){.state = state, .file = FA_RECORDS_CLOSED};
}

void fa_history_close(fa_history_log *history)
{
    fa_records_close(&history->file);
    for (size_t i = 0; i < FA_RECENT_ROUNDS; i++) {
        fedagg__store__event__free_unpacked(history->recent[i], NULL);
    }
}

void fa_history_remember(fa_history_log *history, Fedagg__Store__Event *event)
{
    Fedagg__Store__Event **slot = &history->recent[event->round->summary->round % FA_RECENT_ROUNDS];
    fedagg__store__event__free_unpacked(*slot, NULL);
    *slot = event;
    history->ledger_bytes[event->round->summary->round % FA_MAX_STALENESS] = event->round->ledger_bytes;
}

const Fedagg__Store__Round *fa_history_round(const fa_history_log *history, uint64_t round)
{
    const Fedagg__Store__Event *event = history->recent[round % FA_RECENT_ROUNDS];
    return event && event->round->summary->round == round ? event->round : NULL;
}

const Fedagg__V1__RoundSummary *fa_history_last_attended(const fa_history_log *history, uint64_t newest)
{
    const Fedagg__Store__Round *last = fa_history_round(history, newest);
    while (last && last->summary->accepted + last->summary->n_missing == 0) {
        last = fa_history_round(history, --newest);
    }
    return last ? last->summary : NULL;
}

typedef struct {
    fa_history_log *history;
    fa_version *newest;
    size_t tensors;
    fa_records_reading reading;
    uint64_t unpublished_at;
} history_loading;

/* A round is recorded just before its version appears, so a crash can leave one record too many; or several,
 * at a relay that was catching up. */
static bool load_round(void *context, void **message, fa_error *err)
{
    history_loading *self = context;
    Fedagg__Store__Event *event = *message;
    if (event->event_case != FEDAGG__STORE__EVENT__EVENT_ROUND) {
        return true;
    }
    const Fedagg__Store__Round *round = event->round;
    if (!round->summary || round->changed.len * 8 < self->tensors) {
        return fa_fail(err, FA_CORRUPT, "it is corrupt: a round's record does not fit the model");
    }
    uint64_t number = round->summary->round;
    if (number > self->newest->number + 1 && !self->history->state->is_relay) {
        return fa_fail(err, FA_CORRUPT, "it records round %" PRIu64 ", but %s is missing", number,
                       fa_model_path(self->history->state, number - 1).text);
    }
    if (number > self->newest->number) {
        self->unpublished_at = fa_min(self->unpublished_at, self->reading.offset);
    } else {
        for (size_t i = 0; i < self->tensors; i++) {
            if (round->changed.data[i / 8] >> i % 8 & 1) {
                self->newest->notes[i].changed_in = number;
            }
        }
        fa_history_remember(self->history, event);
        *message = NULL;
    }
    return true;
}

bool fa_history_load(fa_history_log *history, fa_version *newest, size_t tensors, fa_error *err)
{
    fa_path path = fa_history_path(history->state);
    history_loading self = {history, newest, tensors, .unpublished_at = UINT64_MAX};
    self.reading = (fa_records_reading){.salt = history->state->salt,
                                        .type = &fedagg__store__event__descriptor,
                                        .visit_message = load_round,
                                        .context = &self};
    uint64_t first = history->state->first_version;
    for (size_t i = 0; i < tensors; i++) {
        newest->notes[i].changed_in = first;
    }
    if (!fa_records_read(&path, &self.reading, err)) {
        return newest->number == first && err->code == FA_NOT_FOUND;
    }
    history->intact_bytes = fa_min(self.reading.size, self.unpublished_at);
    return newest->number == first || fa_history_round(history, newest->number) ||
           fa_fail(err, FA_CORRUPT, "%s is corrupt: it has no record of round %" PRIu64, path.text,
                   newest->number);
}

bool fa_history_resume(fa_history_log *history, fa_error *err)
{
    fa_path path = fa_history_path(history->state);
    return fa_records_resume(&history->file, &path, history->state->salt, history->intact_bytes, err) &&
           fa_fs_sync_directory(history->state->rounds.text, err);
}

bool fa_history_append(fa_history_log *history, const Fedagg__Store__Event *event, fa_error *err)
{
    return fa_records_add(&history->file, &event->base, true, err);
}
