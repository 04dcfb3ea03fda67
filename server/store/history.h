/* STATE/rounds/history.log: the record of every closed round, with the last few kept in memory. Only the
 * thread that publishes appends to the file. Other threads read the recent rounds under the run's lock. */
#pragma once

#include "fedagg/store/store.pb-c.h"
#include "server/round/round.h"
#include "server/store/records.h"
#include "server/store/version.h"

enum {
    FA_RECENT_ROUNDS = 100,
    FA_LISTED_MISSING = 20,
};

typedef struct {
    const fa_state *state;
    fa_records file;
    uint64_t intact_bytes;                          /* up to the last published round */
    Fedagg__Store__Event *recent[FA_RECENT_ROUNDS]; /* round r is at r % FA_RECENT_ROUNDS */
    uint64_t ledger_bytes[FA_MAX_STALENESS];        /* likewise, for as far back as receipts can be needed */
} fa_history_log;

void fa_history_init(fa_history_log *history, const fa_state *state);
void fa_history_close(fa_history_log *history);

/* Reads the rounds up to `newest`, and notes in it when each tensor last changed. Changes no file. */
bool fa_history_load(fa_history_log *history, fa_version *newest, size_t tensors, fa_error *err);
/* Drops a torn tail and any round that was not published, and gets ready to append. */
bool fa_history_resume(fa_history_log *history, fa_error *err);

bool fa_history_append(fa_history_log *history, const Fedagg__Store__Event *event, fa_error *err);
/* Takes the event, once its version has been published. */
void fa_history_remember(fa_history_log *history, Fedagg__Store__Event *event);

/* Returns NULL unless it is one of the recent rounds. */
const Fedagg__Store__Round *fa_history_round(const fa_history_log *history, uint64_t round);

/* The latest of the recent rounds up to `newest` that counted or missed any client, or NULL. A rollback does
 * neither. */
const Fedagg__V1__RoundSummary *fa_history_last_attended(const fa_history_log *history, uint64_t newest);
