/* Carries items of one size from any thread to a writer that has a thread of its own. Nobody waits for the
 * writer: what it cannot keep up with is dropped, with a warning. Items are copied, so unlike an fa_queue it
 * needs no memory of the sender's. */
#pragma once

#include <stddef.h>

#include "fedagg/error.h"

typedef struct fa_spool fa_spool;

typedef struct {
    const char *name; /* "trace", for the log */
    size_t item_size;
    size_t capacity; /* items that can wait */
    /* Called about ten times a second while there are items. After false, it is not called again. */
    bool (*write)(void *context, const void *items, size_t count, fa_error *err);
    void *context;
} fa_spool_options;

fa_spool *fa_spool_start(const fa_spool_options *options, fa_error *err);
/* Writes what is left, and frees it. Accepts NULL. */
void fa_spool_finish(fa_spool *spool);

void fa_spool_add(fa_spool *spool, const void *item);
