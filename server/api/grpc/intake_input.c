/* Reads what the client of an intake sends: header messages, chunks, a digest, and the end of the stream. A
 * refusal is a message of its own, so these functions fail only if they cannot acquire the run. */
#include "server/api/grpc/intake.h"

static bool read_digest(fa_intake *self, ProtobufCBinaryData bytes, fa_error *err)
{
    fa_digest digest;
    if (!fa_push_read_digest(bytes, &digest, err)) {
        return false;
    }
    if (self->has_digest && !fa_digest_equal(digest, self->digest)) {
        return fa_fail(err, FA_DIGEST_MISMATCH, "the client gave two different digests");
    }
    self->digest = digest;
    self->has_digest = true;
    return true;
}

static void read_header(fa_intake *self, const Fedagg__V1__PushHeader *header)
{
    fa_error err;
    if (!self->upload.update) {
        self->type = (const fa_intake_type *)self->exchange.type;
        self->opened_at = fa_now();
        if (!self->type->begin(self, header, &err) ||
            (header->digest.len > 0 && !read_digest(self, header->digest, &err))) {
            fa_push_send_refusal(&self->exchange, header->client, NULL, &err);
            return;
        }
    }
    fa_staged_update *update = self->upload.update;
    for (size_t i = 0; i < header->n_tensors; i++) {
        fa_tensor sent = fa_tensor_from_wire(header->tensors[i]);
        if (!fa_update_add(update, &sent, &err)) {
            fa_push_send_refusal(&self->exchange, update->meta.client, sent.name, &err);
            return;
        }
    }
    if (header->more) {
        return;
    }
    if (!fa_update_end_header(update, &err) || (self->type->admit && !self->type->admit(self, &err))) {
        fa_intake_refuse(self, &err);
        return;
    }
    self->step = FA_INTAKE_PRECHECK;
    fa_call_expect_input(self->exchange.call, false);
}

/* The refusal needs a run, although the client may not have named one yet. */
static bool refuse_disorder(fa_intake *self, const char *what, fa_error *err)
{
    if (!fa_exchange_acquire(&self->exchange, "", err)) {
        return false;
    }
    fa_fail(err, FA_MALFORMED, "%s; a push is its whole header, then its chunks", what);
    fa_intake_refuse(self, err);
    return true;
}

bool fa_intake_read(fa_exchange *exchange, const ProtobufCMessage *message, fa_error *err)
{
    fa_intake *self = (fa_intake *)exchange;
    const Fedagg__V1__PushRequest *request = (const Fedagg__V1__PushRequest *)message;
    if (request->part_case == FEDAGG__V1__PUSH_REQUEST__PART_HEADER && self->step == FA_INTAKE_DESCRIBE) {
        if (!fa_exchange_acquire(exchange, request->header->run_id, err)) {
            return false;
        }
        read_header(self, request->header);
    } else if (request->part_case == FEDAGG__V1__PUSH_REQUEST__PART_DIGEST &&
               self->step != FA_INTAKE_DESCRIBE) {
        if (!read_digest(self, request->digest, err)) {
            fa_intake_refuse(self, err);
        }
    } else if (request->part_case != FEDAGG__V1__PUSH_REQUEST__PART_CHUNK) { /* an empty chunk is harmless */
        return refuse_disorder(self, "a message is empty or out of place", err);
    }
    return true;
}

bool fa_intake_read_bulk(fa_exchange *exchange, const uint8_t *data, size_t size, fa_error *err)
{
    fa_intake *self = (fa_intake *)exchange;
    if (self->step == FA_INTAKE_DESCRIBE) {
        return refuse_disorder(self, "a chunk came before the end of the header", err);
    }
    if (self->step < FA_INTAKE_RECEIVE) {
        self->has_early_byte = true;
        self->early_byte = *data;
    } else if (!fa_upload_add(&self->upload, data, size, err)) {
        fa_intake_refuse(self, err);
    }
    return true;
}

bool fa_intake_read_end(fa_exchange *exchange, fa_error *err)
{
    fa_intake *self = (fa_intake *)exchange;
    self->ended = true;
    return self->step != FA_INTAKE_DESCRIBE ||
           refuse_disorder(self, "the stream ended before the end of the header", err);
}
