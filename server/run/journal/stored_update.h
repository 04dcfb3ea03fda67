/* Writes a staged update to the journal, and rebuilds one from it after a restart. These functions keep no
 * state, so the thread that owns the journal's files may call them. */
#pragma once

#include "server/ingest/update.h"
#include "server/store/ledger.h"

/* Appends to the ledger, and to the journal's segment unless that is NULL. */
bool fa_update_write(const fa_staged_update *update, uint64_t position, fa_records *ledger,
                     fa_records *segment, fa_error *err);

/* Rebuilds an update, and checks its payload against its digest. The caller must not remove its file. */
fa_staged_update *fa_update_read(const Fedagg__Store__Update *stored, const fa_ledger_entry *entry,
                                 const fa_schema *schema, fa_staging *staging, fa_error *err);
