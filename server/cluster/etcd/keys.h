/* Converts keys to etcd's form, and copies the items that come back. Whoever has a list of entries owns them,
 * and no list has a lock. */
#pragma once

#include "etcd/mvcc.pb-c.h"
#include "server/cluster/etcd/client.h"

/* The prefix and then the key, for free(). Its `data` is NULL if memory has run out. */
ProtobufCBinaryData fa_etcd_key(const fa_etcd *etcd, const char *key);

/* All the keys that start in one way. */
typedef struct {
    ProtobufCBinaryData first, end;
} fa_etcd_range;

/* Clear it even after a failure. */
bool fa_etcd_range_init(fa_etcd_range *range, const fa_etcd *etcd, const char *start, fa_error *err);
void fa_etcd_range_clear(fa_etcd_range *range);

/* An item with its key and value, in one allocation. One whose version is 0 tells of a deletion. */
typedef struct fa_etcd_entry {
    fa_etcd_item item;
    TAILQ_ENTRY(fa_etcd_entry) link;
    LIST_ENTRY(fa_etcd_entry) sibling; /* in a mirror's folder */
    char key[];
} fa_etcd_entry;

typedef TAILQ_HEAD(fa_etcd_entries, fa_etcd_entry) fa_etcd_entries;

/* Adds a copy at the end, and its memory to `size`. A key that holds a NUL is none of ours, and is left out.
 */
bool fa_etcd_entries_add(fa_etcd_entries *entries, const fa_etcd *etcd, const Mvccpb__KeyValue *pair,
                         size_t *size, fa_error *err);
fa_etcd_entry *fa_etcd_entries_pop(fa_etcd_entries *entries); /* the first, for free(); or NULL */
void fa_etcd_entries_clear(fa_etcd_entries *entries);

/* Gets each page of a list on the caller's thread, and may take entries from it. */
typedef bool fa_etcd_pager(void *context, fa_etcd_entries *page, fa_error *err);

/* As fa_etcd_list, if `revision` is NULL. Otherwise all pages are of one revision, which it gets, and a
 * compaction makes it fail with FA_UNAVAILABLE. */
bool fa_etcd_read_pages(fa_etcd *etcd, const char *start, fa_etcd_pager *take, void *context,
                        int64_t *revision, fa_error *err);
