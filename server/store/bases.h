/* The versions before the newest that an update may still have trained on, kept open with their notes. An
 * fa_bases owns one reference to each. The run's lock guards it. */
#pragma once

#include "server/store/version.h"

/* A zeroed one has no versions, and no room for any. */
typedef struct {
    fa_version **versions; /* version v is at v % capacity */
    size_t capacity;
    uint64_t oldest; /* as loaded: every version from this one to the newest was there */
} fa_bases;

/* Opens and checks up to `capacity` versions before `newest`, back to the first that is not on disk. Close it
 * even if this fails. */
bool fa_bases_load(fa_bases *bases, const fa_state *state, const fa_schema *schema, uint64_t newest,
                   size_t capacity, fa_error *err);
void fa_bases_close(fa_bases *bases);

/* Takes a version that is no longer the newest. Returns the one that has no place now, to release, or NULL.
 */
fa_version *fa_bases_add(fa_bases *bases, fa_version *version);
/* Returns a new reference, or NULL if that version is not among them. */
fa_version *fa_bases_retain(const fa_bases *bases, uint64_t number);

/* Opens and checks one version, whether it is among them or not. */
fa_version *fa_base_load(const fa_state *state, const fa_schema *schema, uint64_t number, fa_model **values,
                         fa_error *err);
/* Gives a version its notes, with the peaks of `values`, which lie as the schema's do. */
bool fa_base_note_peaks(fa_version *version, const fa_schema *schema, const char *values, fa_error *err);

/* Returns the memory that this many versions take. */
uint64_t fa_bases_bytes(const fa_schema *schema, uint64_t count);
