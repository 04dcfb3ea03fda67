#include "core/checked.h"
#include "core/clock.h"
#include "server/run/parts.h"

enum {
    LISTED_AWAITED = 100,
    HISTORY_BYTES = 512 << 10, /* so that the status fits in a message whatever the metrics are called */
};

/* Fills `rows` from its end, and returns how many. */
static size_t list_history(const fa_run *run, Fedagg__V1__RoundSummary **rows)
{
    size_t count = 0;
    size_t bytes = 0;
    for (uint64_t round = run->round.version; count < FA_RECENT_ROUNDS && bytes < HISTORY_BYTES; round--) {
        const Fedagg__Store__Round *record = fa_history_round(&run->history, round);
        if (!record) {
            break;
        }
        rows[FA_RECENT_ROUNDS - ++count] = record->summary;
        bytes += fedagg__v1__round_summary__get_packed_size(record->summary);
    }
    return count;
}

void fa_run_status(fa_run *run, void (*use)(void *context, const Fedagg__V1__Status *status), void *context)
{
    const fa_round *round = &run->round;
    const char *awaited[LISTED_AWAITED];
    Fedagg__V1__RoundSummary *history[FA_RECENT_ROUNDS];
    Fedagg__V1__Status status = FEDAGG__V1__STATUS__INIT;
    status.run_id = run->host->state.run_id.text;
    status.tensors = run->schema->count;
    status.model_bytes = run->schema->bytes;
    status.server_version = FA_VERSION;

    pthread_mutex_lock(&run->lock);
    status.state = (char *)fa_round_state_name(round->state);
    status.version = round->version;
    status.open_round = fa_round_next_open(round);
    status.rounds = round->rules.rounds;
    status.accepted = round->tally.accepted;
    status.clients_per_round = round->rules.clients_per_round;
    status.min_clients = round->rules.min_clients;
    status.round_timeout_seconds = fa_seconds(round->rules.timeout);
    status.round_seconds = fa_seconds(fa_round_elapsed(round, fa_now()));
    if (round->state != FA_ROUND_FINISHED) {
        status.n_awaited = fa_roster_list_awaited(&round->roster, awaited, FA_COUNT(awaited));
        status.awaited = (char **)awaited;
        status.awaited_count = round->roster.awaited_count;
    }
    status.n_history = list_history(run, history);
    status.history = history + FA_RECENT_ROUNDS - status.n_history;
    use(context, &status);
    pthread_mutex_unlock(&run->lock);
}
