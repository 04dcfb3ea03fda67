/* The open round's updates, for a rule that needs them all at once. Their payloads are in files, which the
 * journal owns, and are read a piece at a time: only their descriptions take memory. */
#pragma once

#include "server/ingest/update.h"

enum {
    FA_MAX_SHELVED = 1 << 14
};

/* A zeroed shelf is empty. Abstentions are never on it. */
typedef struct {
    fa_update **updates; /* in the order of their positions */
    size_t count, capacity;
} fa_shelf;

/* Takes the update, unless it fails. */
bool fa_shelf_add(fa_shelf *shelf, fa_update *update, fa_error *err);
void fa_shelf_clear(fa_shelf *shelf);

/* That tensor of a shelved update, or NULL if it was not sent. */
const fa_part *fa_shelved_part(const fa_update *update, const fa_entry *entry);

/* The memory that this many updates take. */
uint64_t fa_shelf_bytes(const fa_schema *schema, uint64_t updates);
