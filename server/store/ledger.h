/* A round's ledger lists the updates that the round accepted, with their metadata but without their tensors.
 * This module converts entries to and from their stored form. It keeps no state, so any thread may call it.
 */
#pragma once

#include "fedagg/store/store.pb-c.h"
#include "server/model/update_meta.h"
#include "server/store/records.h"
#include "server/store/state.h"

/* An accepted update, as a ledger has it. `meta` points into this, and into the message that it was read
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

/* Copies a round's ledger from one directory to another, atomically and durably. */
bool fa_ledger_copy(const fa_state *from, const fa_state *to, uint64_t round, fa_error *err);

/* An entry with no position yet. It borrows from the metadata that it describes. */
typedef struct {
    Fedagg__Store__Entry message;
    Fedagg__Store__Metric metrics[FA_MAX_METRICS], *metric_rows[FA_MAX_METRICS];
} fa_stored_entry;

void fa_entry_describe(const fa_update_meta *meta, uint64_t elapsed, fa_stored_entry *stored);
