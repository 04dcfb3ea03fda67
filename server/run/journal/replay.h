/* Reads the journal back after a restart, and repairs it. Only the thread that loads the run calls these,
 * before the run's own threads start. */
#pragma once

#include "server/run/journal/journal.h"

typedef bool fa_journal_visitor(void *context, const Fedagg__Store__Update *stored,
                                const fa_ledger_entry *entry, fa_error *err);

/* Visits the updates after a mark, in order, checks that none is missing, and changes nothing. */
bool fa_journal_replay(const fa_journal *journal, const fa_mark *from, fa_journal_visitor *visit,
                       void *context, fa_error *err);

/* Repairs the ledger and a torn tail, removes what no update needs, and gets ready to append. */
bool fa_journal_resume(fa_journal *journal, const fa_mark *from, fa_error *err);

/* Before a start: cuts the round's journal short after that many updates. If a checkpoint holds more than
 * that, it stays, unless none are to be kept. */
bool fa_journal_trim(const fa_state *state, uint64_t round, uint64_t updates, fa_error *err);

/* For a visitor of fa_journal_replay: fa_journal_resume will enter that update in the ledger with weight 0.
 */
bool fa_journal_leave_out(fa_journal *journal, uint64_t position, fa_error *err);
