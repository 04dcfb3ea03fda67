/* Reads a run's whole history from its files, a page at a time, while the run goes on: the rounds, each
 * followed by its ledger if that is wanted, and then the evaluations. A reader belongs to one call, which has
 * a disk worker fill each page. */
#pragma once

#include "fedagg/v1/fedagg.pb-c.h"
#include "server/store/state.h"

enum {
    FA_PAGE_ROWS = 64
};

/* The bytes of a file that are still to be read. */
typedef struct {
    uint64_t from, to;
} fa_file_range;

typedef struct {
    const fa_state *state;
    bool per_client;
    fa_file_range rounds, evaluations;

    uint64_t ledger_round;
    fa_file_range ledger;
    Fedagg__V1__HistoryResponse *page[FA_PAGE_ROWS];
    size_t page_rows;
} fa_history_reader;

bool fa_history_reader_has_more(const fa_history_reader *reader);
/* Fills the page, which may come out empty before the end. Waits on the disk. */
bool fa_history_reader_read(fa_history_reader *reader, fa_error *err);
void fa_history_reader_clear_page(fa_history_reader *reader);
