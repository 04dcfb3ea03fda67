/* etcd limits a page by its count of keys, and not by its size. So the count starts low and follows the size
 * of what has come, and a page that is too large to take is asked for again with fewer. */
#include <stdlib.h>
#include <string.h>

#include "core/checked.h"
#include "server/cluster/etcd/call.h"
#include "server/cluster/etcd/keys.h"

enum {
    FIRST_COUNT = 32,
    LARGEST_COUNT = 32768,
    COUNT_STEP = 4, /* the factor by which it rises at most, or falls after a failure */
    PAGE_SIZE = FA_ETCD_MAX_RESPONSE / 2,
};

typedef struct {
    fa_etcd *etcd;
    fa_etcd_range rest;
    int64_t revision; /* 0 before the first page */
    uint64_t count;
    bool more, may_move; /* on to a newer revision */
    fa_etcd_entries page;
} listing;

static bool move_past(listing *self, ProtobufCBinaryData key, fa_error *err)
{
    uint8_t *next = calloc(key.len + 1, 1);
    if (!next) {
        return fa_fail_memory(err);
    }
    if (key.len > 0) {
        memcpy(next, key.data, key.len);
    }
    free(self->rest.first.data);
    self->rest.first = (ProtobufCBinaryData){key.len + 1, next};
    return true;
}

static bool take_page(void *context, const ProtobufCMessage *message, fa_error *err)
{
    listing *self = context;
    const Etcdserverpb__RangeResponse *response = (const Etcdserverpb__RangeResponse *)message;
    size_t size = 1;
    for (size_t i = 0; i < response->n_kvs; i++) {
        if (!fa_etcd_entries_add(&self->page, self->etcd, response->kvs[i], &size, err)) {
            return false;
        }
    }
    self->revision = self->revision ? self->revision : response->header->revision;
    self->more = response->more && response->n_kvs > 0;
    uint64_t fitting = fa_max(1, PAGE_SIZE * self->count / size);
    self->count = fa_min(fitting, fa_min(self->count * COUNT_STEP, LARGEST_COUNT));
    return !self->more || move_past(self, response->kvs[response->n_kvs - 1]->key, err);
}

static bool read_page(listing *self, fa_error *err)
{
    Etcdserverpb__RangeRequest request = ETCDSERVERPB__RANGE_REQUEST__INIT;
    request.key = self->rest.first;
    request.range_end = self->rest.end;
    request.revision = self->revision;
    fa_error failure;
    do {
        request.limit = (int64_t)self->count;
        if (fa_etcd_ask(self->etcd, &fa_etcd_method_range, &request.base, take_page, self, &failure)) {
            return true;
        }
        self->count = fa_divide_up(self->count, COUNT_STEP);
    } while (failure.code == FA_LIMIT_EXCEEDED && request.limit > 1);

    if (failure.code == FA_OUT_OF_RANGE && self->may_move && self->revision > 0) {
        self->revision = 0;
        return true; /* with an empty page */
    }
    if (failure.code == FA_LIMIT_EXCEEDED) {
        return fa_fail(err, FA_LIMIT_EXCEEDED, "a key in etcd under %s holds more than the limit of %d bytes",
                       self->etcd->prefix, FA_ETCD_MAX_RESPONSE);
    }
    /* After a compaction between two pages, the whole list can be tried again. */
    return fa_fail(err, failure.code == FA_OUT_OF_RANGE ? FA_UNAVAILABLE : failure.code, "%s",
                   failure.message);
}

bool fa_etcd_read_pages(fa_etcd *etcd, const char *start, fa_etcd_pager *take, void *context,
                        int64_t *revision, fa_error *err)
{
    listing self = {.etcd = etcd,
                    .count = FIRST_COUNT,
                    .more = true,
                    .may_move = !revision,
                    .page = TAILQ_HEAD_INITIALIZER(self.page)};
    bool ok = fa_etcd_range_init(&self.rest, etcd, start, err);
    while (ok && self.more) {
        ok = read_page(&self, err) && take(context, &self.page, err);
        fa_etcd_entries_clear(&self.page);
    }
    fa_etcd_range_clear(&self.rest);
    if (revision) {
        *revision = self.revision;
    }
    return ok;
}

typedef struct {
    fa_etcd_visitor *visit;
    void *context;
} visitor;

static bool visit_page(void *context, fa_etcd_entries *page, fa_error *err)
{
    const visitor *self = context;
    const fa_etcd_entry *entry;
    TAILQ_FOREACH (entry, page, link) {
        if (!self->visit(self->context, &entry->item, err)) {
            return false;
        }
    }
    return true;
}

bool fa_etcd_list(fa_etcd *etcd, const char *start, fa_etcd_visitor *visit, void *context, fa_error *err)
{
    return fa_etcd_read_pages(etcd, start, visit_page, &(visitor){visit, context}, NULL, err);
}
