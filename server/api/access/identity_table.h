/* Everyone whom the daemon knows at one moment, found by proof. A zeroed roll is empty. */
#pragma once

#include "server/api/access/identity.h"

typedef struct {
    fa_identity *identities;
    size_t count, capacity;
    bool incomplete; /* the system would not let some file be read, so it is worth another try */
} fa_roll;

bool fa_roll_add(fa_roll *roll, const fa_identity *identity, fa_error *err);
/* Adds the folder's identities. A file that is broken is left out, with a warning if `warn`. */
bool fa_roll_add_folder(fa_roll *roll, const char *folder, bool warn, fa_error *err);
/* As fa_stamp_add, for the folder and its identities. */
void fa_roll_stamp(uint64_t *stamp, const char *folder);

/* Comes between the last addition and the first search. */
void fa_roll_sort(fa_roll *roll);
const fa_identity *fa_roll_find(const fa_roll *roll, fa_proof_kind kind, const fa_proof *proof);

void fa_roll_clear(fa_roll *roll);
