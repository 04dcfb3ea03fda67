/* Updates to and from their stored form. */
#pragma once

#include "fedagg/store/store.pb-c.h"
#include "server/ingest/update.h"
#include "server/store/records.h"

/* An accepted update, as a ledger has it. The claim points into this, and into the message that it was read
 * from. */
typedef struct {
    fa_update_meta meta;
    uint64_t position, elapsed;
    fa_metric metrics[FA_MAX_METRICS];
} fa_ledger_entry;

bool fa_entry_read(const Fedagg__Store__Entry *stored, uint64_t round, fa_ledger_entry *entry, fa_error *err);

typedef bool fa_entry_visitor(void *context, const fa_ledger_entry *entry, fa_error *err);

/* Visits the entries in a ledger's first `size` bytes. */
bool fa_ledger_read(const fa_path *path, uint64_t salt, uint64_t round, uint64_t size,
                    fa_entry_visitor *visit, void *context, fa_error *err);

/* An entry with no position yet. It borrows from the claim. */
typedef struct {
    Fedagg__Store__Entry message;
    Fedagg__Store__Metric metrics[FA_MAX_METRICS], *metric_rows[FA_MAX_METRICS];
} fa_stored_entry;

void fa_entry_describe(const fa_update_meta *meta, uint64_t elapsed, fa_stored_entry *stored);

/* Appends to the ledger, and to the journal's segment unless that is NULL. */
bool fa_update_write(const fa_staged_update *update, uint64_t position, fa_records *ledger,
                     fa_records *segment, fa_error *err);

/* Rebuilds an update, and checks its payload against its digest. The caller must not remove its file. */
fa_staged_update *fa_update_read(const Fedagg__Store__Update *stored, const fa_ledger_entry *entry,
                                 const fa_schema *schema, fa_staging *staging, fa_error *err);
