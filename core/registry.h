/* A registry is an explicit, constant table of rows that are found by name. A row is any struct whose first
 * member is its `const char *name`. Any thread may read a registry. */
#pragma once

#include <stddef.h>

#include "core/checked.h"
#include "fedagg/error.h"

typedef struct {
    const char *kind; /* what a row is, for messages: "measurement" */
    const void *rows;
    size_t count, row_size;
} fa_registry;

#define FA_REGISTRY(kind, rows)                                                                              \
    {                                                                                                        \
        (kind), (rows), FA_COUNT(rows), sizeof((rows)[0])                                                    \
    }

const void *fa_registry_at(const fa_registry *registry, size_t index);

/* The row of that name, or NULL. */
const void *fa_registry_find(const fa_registry *registry, const char *name);

/* The same, but an unknown name is an FA_INVALID error that lists the known ones. */
const void *fa_registry_require(const fa_registry *registry, const char *name, fa_error *err);
