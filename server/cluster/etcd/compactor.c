#include "server/cluster/etcd/compactor.h"

#include <inttypes.h>
#include <string.h>

#include "core/checked.h"
#include "core/clock.h"
#include "core/log.h"
#include "core/names.h"
#include "server/cluster/etcd/call.h"

#define CHECK_INTERVAL FA_SECOND
#define DENIED_INTERVAL (600 * FA_SECOND)
#define OLD_ENOUGH (300 * FA_SECOND) /* the history that Kubernetes keeps for its own watchers */
#define UNSHARED_LIMIT FA_MIB        /* replicas never read old values */
#define SHARED_LIMIT (256 * FA_MIB)  /* an eighth of etcd's default quota */

static bool take_size(void *size, const ProtobufCMessage *message, fa_error *err)
{
    (void)err;
    *(uint64_t *)size = ((const Etcdserverpb__StatusResponse *)message)->db_size_in_use;
    return true;
}

static bool take_count(void *found, const ProtobufCMessage *message, fa_error *err)
{
    (void)err;
    *(bool *)found |= ((const Etcdserverpb__RangeResponse *)message)->count > 0;
    return true;
}

/* To etcd, a lone NUL is the least of keys, and as an end it means none. So "" is no bound on either side. */
static bool find_any(fa_etcd *etcd, const char *first, const char *end, bool *found, fa_error *err)
{
    Etcdserverpb__RangeRequest request = ETCDSERVERPB__RANGE_REQUEST__INIT;
    request.key = (ProtobufCBinaryData){fa_max(strlen(first), 1), (uint8_t *)first};
    request.range_end = (ProtobufCBinaryData){fa_max(strlen(end), 1), (uint8_t *)end};
    request.count_only = true;
    return fa_etcd_ask(etcd, &fa_etcd_method_range, &request.base, take_count, found, err);
}

/* A user who may not read the other keys has to assume that there are some. */
static bool look_for_others(fa_compactor *self, fa_etcd *etcd, fa_error *err)
{
    fa_name after = fa_name_of("%s", self->family);
    after.text[strlen(after.text) - 1]++;
    bool ok = find_any(etcd, "", self->family, &self->is_shared, err) &&
              find_any(etcd, after.text, "", &self->is_shared, err);
    self->is_shared |= !ok && err->code == FA_UNAUTHENTICATED;
    return ok || self->is_shared;
}

static uint64_t limit_of(const fa_compactor *self)
{
    return self->limit > 0 ? self->limit : self->is_shared ? SHARED_LIMIT : UNSHARED_LIMIT;
}

/* A compactor that is new to a large database has no older mark, and so waits for its first one to age. */
static bool is_due(const fa_compactor *self, uint64_t size)
{
    uint64_t limit = limit_of(self);
    return size - self->floor > limit &&
           (size >= self->mark.size + limit / 2 || fa_now() - self->mark.time >= OLD_ENOUGH);
}

static bool check(fa_compactor *self, fa_etcd *etcd, int64_t revision, fa_error *err)
{
    Etcdserverpb__StatusRequest request = ETCDSERVERPB__STATUS_REQUEST__INIT;
    uint64_t size = 0;
    if (!fa_etcd_ask(etcd, &fa_etcd_method_status, &request.base, take_size, &size, err)) {
        return false;
    }
    self->floor = fa_min(self->floor, size);
    bool is_marked = self->mark.revision > 0;
    if (is_marked && is_due(self, size) && self->limit == 0 && !self->is_shared &&
        !look_for_others(self, etcd, err)) {
        return false;
    }
    if (is_marked && is_due(self, size)) {
        if (!fa_etcd_compact(etcd, self->mark.revision, err)) {
            return false;
        }
        fa_log(FA_LOG_DEBUG, "compacted etcd's history before revision %" PRId64, self->mark.revision);
        self->floor = size;
    }
    if (!is_marked || size - self->floor <= limit_of(self) / 2) {
        self->mark.revision = revision;
        self->mark.size = size;
        self->mark.time = fa_now();
    }
    return true;
}

void fa_compactor_tend(fa_compactor *compactor, fa_etcd *etcd, int64_t revision)
{
    if (revision == compactor->checked_revision || fa_now() < compactor->next_check) {
        return;
    }
    fa_error err;
    bool ok = check(compactor, etcd, revision, &err);
    bool is_denied = !ok && err.code == FA_UNAUTHENTICATED;
    compactor->checked_revision = revision;
    compactor->next_check = fa_now() + (is_denied ? DENIED_INTERVAL : CHECK_INTERVAL);
    if (!ok && err.code != FA_CANCELLED) {
        fa_log_limited(FA_LOG_WARNING, "cannot compact etcd's history: %s%s", err.message,
                       is_denied ? "; start etcd with --auto-compaction-retention 1h, and fedagg with "
                                   "--etcd-compaction off"
                                 : "");
    }
}
