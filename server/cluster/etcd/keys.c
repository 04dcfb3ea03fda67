#include "server/cluster/etcd/keys.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

ProtobufCBinaryData fa_etcd_key(const fa_etcd *etcd, const char *key)
{
    char *text;
    int length = asprintf(&text, "%s%s", etcd->prefix, key);
    return length < 0 ? (ProtobufCBinaryData){0} : (ProtobufCBinaryData){(size_t)length, (uint8_t *)text};
}

bool fa_etcd_range_init(fa_etcd_range *range, const fa_etcd *etcd, const char *start, fa_error *err)
{
    *range = (fa_etcd_range){fa_etcd_key(etcd, start), fa_etcd_key(etcd, start)};
    ProtobufCBinaryData *end = &range->end;
    if (!range->first.data || !end->data) {
        return fa_fail_memory(err);
    }
    while (end->len > 0 && ++end->data[end->len - 1] == 0) {
        end->len--;
    }
    /* To etcd, a lone NUL is the least of keys, and as an end it means none. */
    range->first.len += range->first.len == 0;
    end->len += end->len == 0;
    return true;
}

void fa_etcd_range_clear(fa_etcd_range *range)
{
    free(range->first.data);
    free(range->end.data);
}

bool fa_etcd_entries_add(fa_etcd_entries *entries, const fa_etcd *etcd, const Mvccpb__KeyValue *pair,
                         size_t *size, fa_error *err)
{
    size_t skipped = strlen(etcd->prefix);
    if (pair->key.len == 0 || pair->key.len < skipped || memchr(pair->key.data, '\0', pair->key.len)) {
        return true;
    }
    size_t length = pair->key.len - skipped;
    size_t needed = sizeof(fa_etcd_entry) + length + 1 + pair->value.len;
    fa_etcd_entry *entry = malloc(needed);
    if (!entry) {
        return fa_fail_memory(err);
    }
    memcpy(entry->key, pair->key.data + skipped, length);
    entry->key[length] = '\0';
    uint8_t *value = (uint8_t *)entry->key + length + 1;
    if (pair->value.len > 0) {
        memcpy(value, pair->value.data, pair->value.len);
    }
    entry->item = (fa_etcd_item){.key = entry->key,
                                 .value = value,
                                 .size = pair->value.len,
                                 .created = pair->create_revision,
                                 .modified = pair->mod_revision,
                                 .version = pair->version,
                                 .lease = pair->lease};
    TAILQ_INSERT_TAIL(entries, entry, link);
    *size += needed;
    return true;
}

fa_etcd_entry *fa_etcd_entries_pop(fa_etcd_entries *entries)
{
    fa_etcd_entry *entry = TAILQ_FIRST(entries);
    if (entry) {
        TAILQ_REMOVE(entries, entry, link);
    }
    return entry;
}

void fa_etcd_entries_clear(fa_etcd_entries *entries)
{
    fa_etcd_entry *next = TAILQ_FIRST(entries);
    while (next) {
        fa_etcd_entry *entry = next;
        next = TAILQ_NEXT(entry, link);
        free(entry);
    }
    TAILQ_INIT(entries);
}
