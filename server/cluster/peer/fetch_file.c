/* The caller's end of ReadFile. */
#include <inttypes.h>

#include "core/fs.h"
#include "server/cluster/peer/call.h"

typedef struct {
    fa_temp_file file;
    fa_hasher *hasher;
    bool has_size;
    uint64_t size;
} file_fetch;

static bool read_message(void *context, const ProtobufCMessage *message, fa_error *err)
{
    file_fetch *self = context;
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
    file_fetch *self = context;
    if (size > self->size - self->file.size) {
        return fa_fail(err, FA_SIZE_MISMATCH, "more came than the %" PRIu64 " bytes announced", self->size);
    }
    fa_hasher_add(self->hasher, data, size);
    return fa_temp_file_append(&self->file, data, size, err);
}

bool fa_peer_fetch_file(const fa_peer *peer, Fedagg__Cluster__FileRequest__Kind kind, uint64_t version,
                        fa_digest digest, const char *path, fa_error *err)
{
    Fedagg__Cluster__FileRequest request = FEDAGG__CLUSTER__FILE_REQUEST__INIT;
    request.kind = kind;
    request.version = version;
    file_fetch self = {.hasher = fa_hasher_create(err)};
    bool is_model = kind == FEDAGG__CLUSTER__FILE_REQUEST__KIND__MODEL;
    bool ok =
        self.hasher && (is_model ? fa_temp_file_begin_shared : fa_temp_file_begin)(&self.file, path, err);
    if (ok) {
        fa_peer_reader reader = {read_message, read_bulk, &self};
        ok = fa_peer_call(peer, &fa_method_read_file, &request.base, &reader, err) &&
             (fa_digest_equal(fa_hasher_digest(self.hasher), digest) ||
              fa_fail(err, FA_DIGEST_MISMATCH, "its file does not have the digest that the cluster gives"));
        ok = fa_temp_file_end(&self.file, ok, err);
    }
    fa_hasher_free(self.hasher);
    return ok || fa_fail_within(err, "cannot fetch %s from the replica at %s", path, peer->address);
}

static bool hash(void *hasher, const void *data, size_t size, fa_error *err)
{
    (void)err;
    fa_hasher_add(hasher, data, size);
    return true;
}

bool fa_file_digest(const char *path, fa_digest *digest, fa_error *err)
{
    fa_hasher *hasher = fa_hasher_create(err);
    bool ok = hasher && fa_fs_scan(path, hash, hasher, err);
    if (ok) {
        *digest = fa_hasher_digest(hasher);
    }
    fa_hasher_free(hasher);
    return ok;
}
