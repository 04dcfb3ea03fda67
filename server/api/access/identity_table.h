/* All the identities that the daemon knows at one moment, found by the hash of a token or certificate. A
 * zeroed table is empty. It has no lock, so its owner must guard it. */
#pragma once

#include "server/api/access/identity.h"

typedef struct {
    fa_identity *identities;
    size_t count, capacity;
    bool incomplete; /* the system would not let some file be read, so it is worth another try */
} fa_identity_table;

bool fa_identity_table_add(fa_identity_table *table, const fa_identity *identity, fa_error *err);
/* Adds the folder's identities. A file that is broken is left out, with a warning if `warn`. */
bool fa_identity_table_add_folder(fa_identity_table *table, const char *folder, bool warn, fa_error *err);
/* As fa_stamp_add, for the folder and its identities. */
void fa_identity_table_stamp(uint64_t *stamp, const char *folder);

/* Comes between the last addition and the first search. */
void fa_identity_table_sort(fa_identity_table *table);
const fa_identity *fa_identity_table_find(const fa_identity_table *table, fa_proof_kind kind,
                                          const fa_proof *proof);

void fa_identity_table_clear(fa_identity_table *table);
