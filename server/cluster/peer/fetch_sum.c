/* The caller's end of ReadSum. */
#include <string.h>

#include "server/aggregate/fold/merge.h"
#include "server/cluster/peer/call.h"

fa_digest fa_digest_from_bytes(ProtobufCBinaryData bytes)
{
    fa_digest digest = {0};
    if (bytes.len == sizeof digest.bytes) {
        memcpy(digest.bytes, bytes.data, bytes.len);
    }
    return digest;
}

typedef struct {
    fa_sum_label *label;
    fa_digest signature;
    fa_merger *merger;
    fa_hasher *hasher;
    enum {
        AWAITED,
        ARRIVING,
        MERGED
    } stage;
} sum_fetch;

static bool is_digest(ProtobufCBinaryData field, fa_digest digest)
{
    return field.len == sizeof digest.bytes && memcmp(field.data, digest.bytes, field.len) == 0;
}

static bool read_header(sum_fetch *self, const Fedagg__Cluster__SumHeader *header, fa_error *err)
{
    self->stage = ARRIVING;
    self->label->updates = header->updates;
    self->label->clipped = header->clipped;
    self->label->replica = fa_digest_from_bytes(header->replica);
    return is_digest(header->model, self->signature) ||
           fa_fail(err, FA_INVALID, "it is of another model, or is not summed in the same way");
}

static bool read_digest(sum_fetch *self, ProtobufCBinaryData digest, fa_error *err)
{
    self->stage = MERGED;
    return fa_merger_finish(self->merger, err) &&
           (is_digest(digest, fa_hasher_digest(self->hasher)) ||
            fa_fail(err, FA_DIGEST_MISMATCH, "the bytes that came do not have the sender's digest"));
}

static bool read_message(void *context, const ProtobufCMessage *message, fa_error *err)
{
    sum_fetch *self = context;
    const Fedagg__Cluster__SumResponse *response = (const Fedagg__Cluster__SumResponse *)message;
    if (response->part_case == FEDAGG__CLUSTER__SUM_RESPONSE__PART_HEADER && self->stage == AWAITED) {
        return read_header(self, response->header, err);
    }
    if (response->part_case == FEDAGG__CLUSTER__SUM_RESPONSE__PART_DIGEST && self->stage == ARRIVING) {
        return read_digest(self, response->digest, err);
    }
    return (response->part_case == FEDAGG__CLUSTER__SUM_RESPONSE__PART_HEARTBEAT && self->stage == AWAITED) ||
           fa_peer_fail_out_of_place(err);
}

static bool read_bulk(void *context, const uint8_t *data, size_t size, fa_error *err)
{
    sum_fetch *self = context;
    if (self->stage != ARRIVING) {
        return fa_peer_fail_out_of_place(err);
    }
    fa_hasher_add(self->hasher, data, size);
    return fa_merger_add(self->merger, data, size, err);
}

bool fa_peer_merge_sum(const fa_peer *peer, fa_sum_label *label, fa_aggregate *into, fa_error *err)
{
    Fedagg__Cluster__SumRequest request = FEDAGG__CLUSTER__SUM_REQUEST__INIT;
    request.round = label->round;
    request.discards = label->discards;
    sum_fetch self = {label, fa_merge_signature(into->schema), fa_merger_create(into, err)};
    self.hasher = self.merger ? fa_hasher_create(err) : NULL;
    fa_peer_reader reader = {read_message, read_bulk, &self};
    bool ok = self.hasher && fa_peer_call(peer, &fa_method_read_sum, &request.base, &reader, err) &&
              (self.stage == MERGED || fa_peer_fail_out_of_place(err));
    fa_hasher_free(self.hasher);
    fa_merger_free(self.merger);
    return ok || fa_fail_within(err, "the sum of the replica at %s", peer->address);
}
