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

bool fa_update_buffer_add(fa_update_buffer *update_buffer, fa_staged_update *update, fa_error *err)
{
    if (update_buffer->count == update_buffer->capacity) {
        size_t capacity = fa_max(2 * update_buffer->capacity, 64);
        fa_staged_update **updates = realloc(update_buffer->updates, capacity * sizeof(fa_staged_update *));
        if (!updates) {
            return fa_fail_memory(err);
        }
        update_buffer->updates = updates;
        update_buffer->capacity = capacity;
    }
    qsort(update->parts, update->part_count, sizeof *update->parts, compare_parts);
    fa_update_rest(update);
    update_buffer->updates[update_buffer->count++] = update;
    return true;
}

const fa_part *fa_buffered_part(const fa_staged_update *update, const fa_entry *entry)
{
    return bsearch(&(fa_part){.entry = entry}, update->parts, update->part_count, sizeof(fa_part),
                   compare_parts);
}

void fa_update_buffer_wake(const fa_update_buffer *update_buffer)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    for (size_t i = 0; i < fa_min(update_buffer->count, limit.rlim_cur / DESCRIPTOR_SHARE); i++) {
        if (!fa_stage_wake(&update_buffer->updates[i]->stage)) {
            fa_update_buffer_rest(
                update_buffer); /* or the other files could not be opened even for a moment */
            return;
        }
    }
}

void fa_update_buffer_rest(const fa_update_buffer *update_buffer)
{
    for (size_t i = 0; i < update_buffer->count; i++) {
        fa_stage_rest(&update_buffer->updates[i]->stage);
    }
}

size_t fa_update_buffer_list_left_out(const fa_update_buffer *update_buffer, const char **names,
                                      size_t capacity)
{
    size_t listed = fa_min(update_buffer->left_out, capacity);
    for (size_t i = 0; i < listed; i++) {
        names[i] = update_buffer->updates[update_buffer->count - 1 - i]->meta.client;
    }
    return listed;
}

void fa_update_buffer_clear(fa_update_buffer *update_buffer)
{
    for (size_t i = 0; i < update_buffer->count; i++) {
        fa_update_release(update_buffer->updates[i]);
    }
    free(update_buffer->updates);
    *update_buffer = (fa_update_buffer){0};
}

uint64_t fa_update_buffer_bytes(const fa_schema *schema, uint64_t updates)
{
    uint64_t meta = FA_MAX_CLIENT_NAME + FA_MAX_METRICS * (sizeof(fa_metric) + FA_MAX_METRIC_NAME + 1);
    return updates * (sizeof(fa_staged_update) + meta + schema->count * (sizeof(fa_part) + 1));
}
