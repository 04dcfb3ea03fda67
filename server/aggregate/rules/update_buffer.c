#include "server/aggregate/rules/update_buffer.h"

#include <stdlib.h>
#include <sys/resource.h>

#include "core/checked.h"

enum {
    DESCRIPTOR_SHARE = 8 /* it takes at most one in this many, since clients need theirs */
};

static int compare_parts(const void *left, const void *right)
{
    const fa_entry *a = ((const fa_part *)left)->entry;
    const fa_entry *b = ((const fa_part *)right)->entry;
    return (a > b) - (a < b);
}

bool fa_shelf_add(fa_shelf *shelf, fa_update *update, fa_error *err)
{
    if (shelf->count == shelf->capacity) {
        size_t capacity = fa_max(2 * shelf->capacity, 64);
        fa_update **updates = realloc(shelf->updates, capacity * sizeof(fa_update *));
        if (!updates) {
            return fa_fail_memory(err);
        }
        shelf->updates = updates;
        shelf->capacity = capacity;
    }
    qsort(update->parts, update->part_count, sizeof *update->parts, compare_parts);
    fa_update_rest(update);
    shelf->updates[shelf->count++] = update;
    return true;
}

const fa_part *fa_shelved_part(const fa_update *update, const fa_entry *entry)
{
    return bsearch(&(fa_part){.entry = entry}, update->parts, update->part_count, sizeof(fa_part),
                   compare_parts);
}

void fa_shelf_wake(const fa_shelf *shelf)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    for (size_t i = 0; i < fa_min(shelf->count, limit.rlim_cur / DESCRIPTOR_SHARE); i++) {
        if (!fa_stage_wake(&shelf->updates[i]->stage)) {
            fa_shelf_rest(shelf); /* or the other files could not be opened even for a moment */
            return;
        }
    }
}

void fa_shelf_rest(const fa_shelf *shelf)
{
    for (size_t i = 0; i < shelf->count; i++) {
        fa_stage_rest(&shelf->updates[i]->stage);
    }
}

size_t fa_shelf_list_left_out(const fa_shelf *shelf, const char **names, size_t capacity)
{
    size_t listed = fa_min(shelf->left_out, capacity);
    for (size_t i = 0; i < listed; i++) {
        names[i] = shelf->updates[shelf->count - 1 - i]->claim.client;
    }
    return listed;
}

void fa_shelf_clear(fa_shelf *shelf)
{
    for (size_t i = 0; i < shelf->count; i++) {
        fa_update_release(shelf->updates[i]);
    }
    free(shelf->updates);
    *shelf = (fa_shelf){0};
}

uint64_t fa_shelf_bytes(const fa_schema *schema, uint64_t updates)
{
    uint64_t claim = FA_MAX_CLIENT_NAME + FA_MAX_METRICS * (sizeof(fa_metric) + FA_MAX_METRIC_NAME + 1);
    return updates * (sizeof(fa_update) + claim + schema->count * (sizeof(fa_part) + 1));
}
