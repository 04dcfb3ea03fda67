#include "server/aggregate/rules/update_buffer.h"

#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "core/checked.h"
#include "core/compare.h"
#include "core/grow.h"

enum {
    DESCRIPTOR_SHARE = 8 /* it takes at most one in this many, since clients need theirs */
};

static int compare_parts(const void *left, const void *right)
{
    return FA_COMPARE(((const fa_part *)left)->entry, ((const fa_part *)right)->entry);
}

bool fa_update_buffer_add(fa_update_buffer *buffer, fa_staged_update *update, fa_error *err)
{
    if (!FA_GROW(buffer->updates, buffer->count, buffer->capacity, err)) {
        return false;
    }
    qsort(update->parts, update->part_count, sizeof *update->parts, compare_parts);
    fa_update_rest(update);
    buffer->updates[buffer->count++] = update;
    return true;
}

static int compare_names(const void *left, const void *right)
{
    return strcmp((*(fa_staged_update *const *)left)->meta.client,
                  (*(fa_staged_update *const *)right)->meta.client);
}

void fa_update_buffer_sort_by_name(const fa_update_buffer *buffer)
{
    qsort(buffer->updates, buffer->count, sizeof(fa_staged_update *), compare_names);
}

const fa_part *fa_buffered_part(const fa_staged_update *update, const fa_entry *entry)
{
    return bsearch(&(fa_part){.entry = entry}, update->parts, update->part_count, sizeof(fa_part),
                   compare_parts);
}

void fa_update_buffer_wake(const fa_update_buffer *buffer)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    for (size_t i = 0; i < fa_min(buffer->count, limit.rlim_cur / DESCRIPTOR_SHARE); i++) {
        if (!fa_stage_wake(&buffer->updates[i]->stage)) {
            /* Otherwise the other files could not be opened even for a moment. */
            fa_update_buffer_rest(buffer);
            return;
        }
    }
}

void fa_update_buffer_rest(const fa_update_buffer *buffer)
{
    for (size_t i = 0; i < buffer->count; i++) {
        fa_stage_rest(&buffer->updates[i]->stage);
    }
}

size_t fa_update_buffer_list_left_out(const fa_update_buffer *buffer, const char **names, size_t capacity)
{
    size_t listed = fa_min(buffer->left_out, capacity);
    for (size_t i = 0; i < listed; i++) {
        names[i] = buffer->updates[buffer->count - 1 - i]->meta.client;
    }
    return listed;
}

uint64_t fa_update_buffer_fingerprint(const fa_update_buffer *buffer)
{
    fa_digest chain = {0};
    for (size_t i = 0; i < buffer->count; i++) {
        const fa_staged_update *update = buffer->updates[i];
        const fa_update_meta *meta = &update->meta;
        fa_digest link[] = {chain, fa_digest_of(meta->client, strlen(meta->client)),
                            fa_digest_of(&meta->header_hash, sizeof meta->header_hash), meta->digest,
                            fa_digest_of(update->terms, sizeof update->terms)};
        chain = fa_digest_of(link, sizeof link);
    }
    uint64_t fingerprint;
    memcpy(&fingerprint, chain.bytes, sizeof fingerprint);
    return fingerprint | 1;
}

void fa_update_buffer_clear(fa_update_buffer *buffer)
{
    for (size_t i = 0; i < buffer->count; i++) {
        fa_update_release(buffer->updates[i]);
    }
    free(buffer->updates);
    *buffer = (fa_update_buffer){0};
}

uint64_t fa_update_buffer_bytes(const fa_schema *schema, uint64_t updates)
{
    uint64_t meta = FA_MAX_CLIENT_NAME + FA_MAX_METRICS * (sizeof(fa_metric) + FA_MAX_METRIC_NAME + 1);
    return updates * (sizeof(fa_staged_update) + meta + schema->count * (sizeof(fa_part) + 1));
}
