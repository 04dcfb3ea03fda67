/* Refuses options that cannot be combined, with the reason. Any thread may call it. */
#pragma once

#include <stddef.h>

#include "fedagg/error.h"

typedef struct {
    bool applies;
    const char *other, *reason;
} fa_conflict;

/* Fails with the first of the rows that applies to `option`. */
bool fa_conflicts_check(const char *option, const fa_conflict *rows, size_t count, fa_error *err);
