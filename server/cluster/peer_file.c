/* The caller's end of ReadFile. */
#include <fcntl.h>
#include <inttypes.h>

#include "core/checked.h"
#include "core/fs.h"
#include "server/cluster/peer_call.h"

enum {
    READ_AT_ONCE = 64 << 10
};

typedef struct {
    fa_draft draft;
    fa_hasher *hasher;
    bool has_size;
    uint64_t size;
} fetching;

static bool read_message(void *context, const ProtobufCMessage *message, fa_error *err)
{
    fetching *self = context;
    const Fedagg__Cluster__FileResponse *response = (const Fedagg__Cluster__FileResponse *)message;
    if (response->part_case != FEDAGG__CLUSTER__FILE_RESPONSE__PART_SIZE || self->has_size) {
        return fa_peer_fail_out_of_place(err);
    }
    self->has_size = true;
    self->size = response->size;
    return true;
}

static bool read_bulk(void *context, const uint8_t *data, size_t size, fa_error *err)
{
    fetching *self = context;
    if (size > self->size - self->draft.size) {
        return fa_fail(err, FA_SIZE_MISMATCH, "more came than the %" PRIu64 " bytes announced", self->size);
    }
    fa_hasher_add(self->hasher, data, size);
    return fa_draft_append(&self->draft, data, size, err);
}

bool fa_peer_fetch_file(const fa_peer *peer, Fedagg__Cluster__FileRequest__Kind kind, uint64_t version,
                        fa_digest digest, const char *path, fa_error *err)
{
    Fedagg__Cluster__FileRequest request = FEDAGG__CLUSTER__FILE_REQUEST__INIT;
    request.kind = kind;
    request.version = version;
    fetching self = {.hasher = fa_hasher_create(err)};
    bool ok = self.hasher && fa_draft_begin(&self.draft, path, err);
    if (ok) {
        fa_peer_reader reader = {read_message, read_bulk, &self};
        ok = fa_peer_call(peer, &fa_method_read_file, &request.base, &reader, err) &&
             (fa_digest_equal(fa_hasher_digest(self.hasher), digest) ||
              fa_fail(err, FA_DIGEST_MISMATCH, "its file does not have the digest that the cluster gives"));
        ok = fa_draft_end(&self.draft, ok, err);
    }
    fa_hasher_free(self.hasher);
    return ok || fa_fail_within(err, "cannot fetch %s from the replica at %s", path, peer->address);
}

static bool hash_file(int fd, fa_hasher *hasher, fa_error *err)
{
    char scratch[READ_AT_ONCE];
    uint64_t size = 0;
    bool ok = fa_fs_size(fd, &size, err);
    for (uint64_t at = 0; ok && at < size; at += sizeof scratch) {
        size_t piece = fa_min(size - at, sizeof scratch);
        ok = fa_fs_read(fd, scratch, piece, at, err);
        fa_hasher_add(hasher, scratch, ok ? piece : 0);
    }
    return ok;
}

bool fa_file_digest(const char *path, fa_digest *digest, fa_error *err)
{
    int fd = fa_fs_open(path, O_RDONLY, err);
    fa_hasher *hasher = fd >= 0 ? fa_hasher_create(err) : NULL;
    bool ok = hasher && (hash_file(fd, hasher, err) || fa_fail_within(err, "%s", path));
    if (ok) {
        *digest = fa_hasher_digest(hasher);
    }
    fa_hasher_free(hasher);
    fa_fs_close(fd);
    return ok;
}
