#include "server/cluster/etcd/mirror.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "core/clock.h"
#include "core/map.h"
#include "server/cluster/etcd/watch.h"

typedef struct {
    LIST_HEAD(, fa_etcd_entry) entries; /* never empty */
    char name[];
} key_folder;

typedef struct {
    fa_etcd_entries entries; /* by revision, then by key */
    fa_map keys, folders;
    int64_t revision;
} contents;

struct fa_mirror {
    fa_etcd *etcd;
    fa_etcd_watch *watch;
    contents *copy;
    char start[];
};

/* ---- The contents */

static contents *create_contents(fa_error *err)
{
    contents *self = calloc(1, sizeof *self);
    if (!self) {
        fa_fail_memory(err);
        return NULL;
    }
    TAILQ_INIT(&self->entries);
    return self;
}

static void free_contents(contents *self)
{
    if (!self) {
        return;
    }
    for (size_t i = 0; i < self->folders.capacity; i++) {
        if (self->folders.slots[i].key) {
            free(self->folders.slots[i].pointer);
        }
    }
    fa_map_clear(&self->folders);
    fa_map_clear(&self->keys);
    fa_etcd_entries_clear(&self->entries);
    free(self);
}

static size_t folder_length(const char *key)
{
    const char *slash = strrchr(key, '/');
    return slash ? (size_t)(slash - key) + 1 : 0;
}

static key_folder *folder_of(const contents *self, fa_etcd_entry *entry)
{
    char *end = entry->key + folder_length(entry->key);
    char hidden = *end;
    *end = '\0';
    const fa_map_slot *slot = fa_map_find(&self->folders, entry->key);
    *end = hidden;
    return slot ? slot->pointer : NULL;
}

static key_folder *add_folder(contents *self, const char *key, fa_error *err)
{
    size_t length = folder_length(key);
    key_folder *folder = calloc(1, sizeof *folder + length + 1);
    if (!folder) {
        fa_fail_memory(err);
        return NULL;
    }
    memcpy(folder->name, key, length);
    fa_map_slot *slot = fa_map_add(&self->folders, folder->name, err);
    if (!slot) {
        free(folder);
        return NULL;
    }
    slot->pointer = folder;
    return folder;
}

/* Makes an entry findable by its key and its folder. */
static bool index_entry(contents *self, fa_etcd_entry *entry, fa_error *err)
{
    key_folder *folder = folder_of(self, entry);
    fa_map_slot *slot = fa_map_add(&self->keys, entry->key, err);
    if (!slot) {
        return false;
    }
    if (!folder && !(folder = add_folder(self, entry->key, err))) {
        fa_map_remove(&self->keys, entry->key);
        return false;
    }
    slot->pointer = entry;
    LIST_INSERT_HEAD(&folder->entries, entry, sibling);
    return true;
}

static void remove_entry(contents *self, fa_etcd_entry *entry)
{
    key_folder *folder = folder_of(self, entry);
    LIST_REMOVE(entry, sibling);
    if (folder && LIST_EMPTY(&folder->entries)) {
        fa_map_remove(&self->folders, folder->name);
        free(folder);
    }
    fa_map_remove(&self->keys, entry->key);
    TAILQ_REMOVE(&self->entries, entry, link);
    free(entry);
}

static int compare_entries(const fa_etcd_entry *a, const fa_etcd_entry *b)
{
    if (a->item.modified != b->item.modified) {
        return a->item.modified < b->item.modified ? -1 : 1;
    }
    return strcmp(a->key, b->key);
}

/* A change is at most a transaction's length from the end. */
static void insert_in_order(contents *self, fa_etcd_entry *entry)
{
    fa_etcd_entry *before = TAILQ_LAST(&self->entries, fa_etcd_entries);
    while (before && compare_entries(before, entry) > 0) {
        before = TAILQ_PREV(before, fa_etcd_entries, link);
    }
    if (before) {
        TAILQ_INSERT_AFTER(&self->entries, before, entry, link);
    } else {
        TAILQ_INSERT_HEAD(&self->entries, entry, link);
    }
}

static bool apply(contents *self, fa_etcd_entry *change, fa_error *err)
{
    const fa_map_slot *slot = fa_map_find(&self->keys, change->key);
    if (slot) {
        remove_entry(self, slot->pointer);
    }
    bool is_deletion = change->item.version == 0;
    if (is_deletion || !index_entry(self, change, err)) {
        free(change);
        return is_deletion;
    }
    insert_in_order(self, change);
    return true;
}

/* ---- Reading everything */

static bool take_page(void *context, fa_etcd_entries *page, fa_error *err)
{
    contents *self = context;
    for (fa_etcd_entry *entry; (entry = fa_etcd_entries_pop(page));) {
        TAILQ_INSERT_TAIL(&self->entries, entry, link);
        if (fa_map_find(&self->keys, entry->key)) {
            return fa_fail(err, FA_UNAVAILABLE, "etcd listed the key %s twice", entry->key);
        }
        if (!index_entry(self, entry, err)) {
            return false;
        }
    }
    return true;
}

static int compare_pointers(const void *a, const void *b)
{
    return compare_entries(*(fa_etcd_entry *const *)a, *(fa_etcd_entry *const *)b);
}

static bool sort_entries(contents *self, fa_error *err)
{
    size_t count = self->keys.count;
    fa_etcd_entry **sorted = calloc(count + 1, sizeof *sorted);
    if (!sorted) {
        return fa_fail_memory(err);
    }
    for (size_t i = 0; i < count; i++) {
        sorted[i] = fa_etcd_entries_pop(&self->entries);
    }
    qsort(sorted, count, sizeof *sorted, compare_pointers);
    for (size_t i = 0; i < count; i++) {
        TAILQ_INSERT_TAIL(&self->entries, sorted[i], link);
    }
    free(sorted);
    return true;
}

static bool read_everything(fa_mirror *mirror, fa_error *err)
{
    contents *fresh = create_contents(err);
    if (!fresh || !fa_etcd_read_pages(mirror->etcd, mirror->start, take_page, fresh, &fresh->revision, err) ||
        !sort_entries(fresh, err)) {
        free_contents(fresh);
        fa_etcd_watch_give_up(mirror->watch, err);
        return false;
    }
    fa_etcd_watch_follow(mirror->watch, fresh->revision);
    free_contents(mirror->copy);
    mirror->copy = fresh;
    return true;
}

/* ---- Following */

/* If memory runs out, part of a revision stays applied, and updates fail until everything has been read
 * again. */
static bool apply_all(fa_mirror *mirror, fa_etcd_entries *changes, fa_error *err)
{
    contents *copy = mirror->copy;
    for (fa_etcd_entry *change; (change = fa_etcd_entries_pop(changes));) {
        int64_t revision = change->item.modified;
        if (!apply(copy, change, err)) {
            fa_etcd_entries_clear(changes);
            fa_etcd_watch_give_up(mirror->watch, err);
            return false;
        }
        if (TAILQ_EMPTY(changes) || TAILQ_FIRST(changes)->item.modified != revision) {
            copy->revision = revision;
        }
    }
    return true;
}

bool fa_mirror_update(fa_mirror *mirror, fa_error *err)
{
    fa_etcd_entries changes = TAILQ_HEAD_INITIALIZER(changes);
    bool lost;
    bool following = fa_etcd_watch_take(mirror->watch, &changes, &lost, err);
    return apply_all(mirror, &changes, err) && following && (!lost || read_everything(mirror, err));
}

bool fa_mirror_await(fa_mirror *mirror, int64_t revision, fa_error *err)
{
    uint64_t deadline = fa_now() + mirror->etcd->timeout;
    for (;;) {
        fa_error failure;
        bool following = fa_mirror_update(mirror, &failure);
        if (mirror->copy->revision >= revision) {
            return true;
        }
        bool is_late = fa_now() >= deadline;
        if (!following && (is_late || (failure.code != FA_UNAVAILABLE && failure.code != FA_TIMEOUT))) {
            *err = failure;
            return false;
        }
        if (is_late) {
            return fa_fail(err, FA_TIMEOUT, "etcd's revision %" PRId64 " did not come in time", revision);
        }
        fa_etcd_watch_wait(mirror->watch, deadline);
    }
}

fa_mirror *fa_mirror_open(fa_etcd *etcd, const char *start, void (*wake)(void *context), void *context,
                          fa_error *err)
{
    fa_mirror *mirror = calloc(1, sizeof *mirror + strlen(start) + 1);
    if (!mirror) {
        fa_fail_memory(err);
        return NULL;
    }
    memcpy(mirror->start, start, strlen(start) + 1);
    mirror->etcd = etcd;
    mirror->copy = create_contents(err);
    mirror->watch = mirror->copy ? fa_etcd_watch_open(etcd, start, wake, context, err) : NULL;
    if (!mirror->watch) {
        fa_mirror_close(mirror);
        return NULL;
    }
    return mirror;
}

void fa_mirror_close(fa_mirror *mirror)
{
    if (mirror) {
        fa_etcd_watch_close(mirror->watch);
        free_contents(mirror->copy);
        free(mirror);
    }
}

/* ---- Looking */

static const fa_etcd_item *item_of(const fa_etcd_entry *entry)
{
    return entry ? &entry->item : NULL;
}

int64_t fa_mirror_revision(const fa_mirror *mirror)
{
    return mirror->copy->revision;
}

const fa_etcd_item *fa_mirror_find(const fa_mirror *mirror, const char *key)
{
    const fa_map_slot *slot = fa_map_find(&mirror->copy->keys, key);
    return slot ? item_of(slot->pointer) : NULL;
}

const fa_etcd_item *fa_mirror_since(const fa_mirror *mirror, int64_t revision)
{
    const fa_etcd_entry *first = NULL;
    const fa_etcd_entry *entry;
    TAILQ_FOREACH_REVERSE(entry, &mirror->copy->entries, fa_etcd_entries, link)
    {
        if (entry->item.modified <= revision) {
            break;
        }
        first = entry;
    }
    return item_of(first);
}

const fa_etcd_item *fa_mirror_next(const fa_etcd_item *item)
{
    return item_of(TAILQ_NEXT((const fa_etcd_entry *)item, link));
}

const fa_etcd_item *fa_mirror_first_in(const fa_mirror *mirror, const char *folder)
{
    const fa_map_slot *slot = fa_map_find(&mirror->copy->folders, folder);
    return slot ? item_of(LIST_FIRST(&((const key_folder *)slot->pointer)->entries)) : NULL;
}

const fa_etcd_item *fa_mirror_next_in(const fa_etcd_item *item)
{
    return item_of(LIST_NEXT((const fa_etcd_entry *)item, sibling));
}
