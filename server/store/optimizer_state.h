/* The optimiser's state and the rounding remainders as of a version: a file beside that version's. It is on
 * disk before the version is, and counts only once the version has appeared. Version 0 has none. The caller
 * owns the data, and only the thread that publishes saves it. */
#pragma once

#include "server/store/state.h"

typedef struct {
    const char *optimizer;
    char *data;
    uint64_t size;
    uint64_t remainder_size; /* the last part of `size` */
} fa_optimizer_state;

fa_path fa_optimizer_state_path(const fa_state *state, uint64_t version);
bool fa_optimizer_state_parse_name(const char *name, uint64_t *version);

/* Writes the file atomically and durably. It replaces what an earlier attempt at that version left. */
bool fa_optimizer_state_save(const fa_state *state, uint64_t version, const fa_optimizer_state *saved,
                             fa_error *err);

/* Fills in the data, from a file that must be of that optimiser and size. With NULL data it only checks.
 * A version may have been stored without remainders, and they are then zero. */
bool fa_optimizer_state_load(const fa_state *state, uint64_t version, const fa_optimizer_state *saved,
                             fa_error *err);
