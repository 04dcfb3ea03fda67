#include "core/registry.h"

#include <string.h>

#include "core/text.h"

static const char *name_at(const fa_registry *registry, size_t index)
{
    return *(const char *const *)fa_registry_at(registry, index);
}

const void *fa_registry_at(const fa_registry *registry, size_t index)
{
    return (const char *)registry->rows + index * registry->row_size;
}

const void *fa_registry_find(const fa_registry *registry, const char *name)
{
    for (size_t i = 0; i < registry->count; i++) {
        if (strcmp(name_at(registry, i), name) == 0) {
            return fa_registry_at(registry, i);
        }
    }
    return NULL;
}

const void *fa_registry_require(const fa_registry *registry, const char *name, fa_error *err)
{
    const void *row = fa_registry_find(registry, name);
    if (!row) {
        char known[512] = "";
        for (size_t i = 0; i < registry->count; i++) {
            FA_APPEND(known, "%s%s", i > 0 ? ", " : "", name_at(registry, i));
        }
        fa_fail(err, FA_INVALID, "unknown %s '%.200s'; choose from: %s", registry->kind, name, known);
    }
    return row;
}
