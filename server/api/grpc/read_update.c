/* ReadUpdate: describes one update of a closed round, and sends its payload as it came, straight from its
 * file.
 *
 * The call keeps no pointer to the update, which goes when the round is published: it looks it up again for
 * each header message. The file was written around the page cache, so a worker reads each stretch in before
 * the loop sends it. */
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>

#include "core/checked.h"
#include "server/api/grpc/exchange.h"
#include "server/round/metric_map.h"
#include "server/run/external_source.h"

enum {
    HEADER_ROWS = 256,
    ROW_OVERHEAD = 64, /* bytes, beyond a row's name and shape */
    STRETCH_BYTES = 4 << 20,
    READ_AT_ONCE = 32 << 10,
};

typedef struct {
    fa_exchange exchange;
    fa_external_round awaited;
    uint64_t index;
    bool started, described;
    size_t next_part;

    uint64_t file, size;
    int fd;
    uint64_t sent, cached; /* offsets into the payload; the second is the worker's while it is away */
} read_call;

typedef struct {
    Fedagg__V1__UpdateHeader message;
    fa_metric_map metrics;
    Fedagg__V1__Tensor tensors[HEADER_ROWS];
    Fedagg__V1__SentTensor sent[HEADER_ROWS], *rows[HEADER_ROWS];
} update_header;

static void introduce(const fa_staged_update *update, update_header *out)
{
    const fa_update_meta *meta = &update->meta;
    Fedagg__V1__UpdateHeader *message = &out->message;
    message->client = (char *)meta->client;
    message->weight = update->terms[FA_PARAMETER].weight;
    message->metrics = fa_metric_map_of(&out->metrics, &message->base, meta->metrics, meta->metric_count);
    message->n_metrics = meta->metric_count;
    message->payload_bytes = fa_update_staged_bytes(update);
    message->digest = fa_digest_as_bytes(fa_update_staged_digest(update));
}

/* Returns about how many bytes the row takes. */
static size_t add_row(const fa_staged_update *update, const fa_part *part, update_header *out)
{
    fa_tensor tensor = *part->entry->tensor;
    tensor.dtype = part->dtype;
    tensor.layout = part->layout;
    tensor.block = part->block;
    if (fa_part_is_indexed(part)) {
        tensor.index_dtype = part->key_dtype;
        tensor.entries = part->key_count;
    }
    size_t row = out->message.n_tensors++;
    out->tensors[row] = fa_tensor_to_wire(&tensor);
    Fedagg__V1__SentTensor *sent = out->rows[row] = &out->sent[row];
    fedagg__v1__sent_tensor__init(sent);
    sent->tensor = &out->tensors[row];
    sent->offset = part->offset;
    sent->delta = part->is_delta;
    sent->scale = update->terms[part->entry->purpose].scale;
    return ROW_OVERHEAD + strlen(tensor.name) + tensor.rank * sizeof(uint64_t);
}

static void send_header(void *context, const fa_staged_update *update)
{
    read_call *self = context;
    update_header out;
    fedagg__v1__update_header__init(&out.message);
    out.message.tensors = out.rows;
    if (!self->started) {
        introduce(update, &out);
        self->started = true;
        self->file = update->stage.file.number;
        self->size = fa_update_staged_bytes(update);
    }
    for (size_t bytes = 0; self->next_part < update->part_count && out.message.n_tensors < HEADER_ROWS &&
                           bytes < FA_RPC_SMALL_MESSAGE;) {
        const fa_part *part = &update->parts[self->next_part++];
        bytes += part->entry->frozen ? 0 : add_row(update, part, &out);
    }
    self->described = self->next_part == update->part_count;
    out.message.more = !self->described;
    fa_call_send_part(self->exchange.call, FEDAGG__V1__UPDATE_RESPONSE__PART_HEADER, &out.message.base);
    self->exchange.writable = false;
}

static void describe(read_call *self)
{
    fa_exchange *exchange = &self->exchange;
    fa_error err;
    fa_round_verdict verdict =
        fa_run_show_buffered(exchange->slot->run, &self->awaited, self->index, send_header, self, &err);
    if (verdict == FA_WAIT) {
        fa_exchange_send_heartbeats(exchange, FEDAGG__V1__UPDATE_RESPONSE__PART_HEARTBEAT);
    } else if (verdict == FA_REFUSE) {
        fa_exchange_finish(exchange, &err);
    } else if (self->sent > self->size) {
        fa_fail(&err, FA_INVALID, "offset %" PRIu64 " is past the payload's end, at %" PRIu64, self->sent,
                self->size);
        fa_exchange_finish(exchange, &err);
    } else if (self->described) {
        fa_exchange_phase(exchange, "Send");
    }
}

/* If the file has gone with its round, the next attempt is told so. */
static bool cache_stretch(void *context, fa_error *err)
{
    read_call *self = context;
    if (self->fd < 0) {
        const fa_path *directory = &fa_run_staging(self->exchange.slot->run)->directory;
        self->fd = fa_fs_open(fa_payload_path(directory->text, self->file).text, O_RDONLY, err);
    }
    bool ok = self->fd >= 0;
    char scratch[READ_AT_ONCE];
    for (uint64_t end = fa_min(self->size, self->cached + STRETCH_BYTES); ok && self->cached < end;) {
        size_t size = fa_min(end - self->cached, sizeof scratch);
        ok = fa_fs_read(self->fd, scratch, size, self->cached, err);
        self->cached += size;
    }
    return ok || fa_fail(err, FA_STORAGE_FAILED, "the server could not read the update: %s", err->message);
}

static void send_payload(read_call *self)
{
    fa_exchange *exchange = &self->exchange;
    if (!exchange->job.ok) {
        fa_exchange_finish(exchange, &exchange->job_error);
        return;
    }
    if (self->exchange.writable && self->sent < self->cached) {
        fa_call_send_bulk_file(exchange->call, self->fd, self->sent, self->cached - self->sent);
        fa_charge_bytes(FA_BYTES_DISK_READ, self->cached - self->sent);
        self->sent = self->cached;
        self->exchange.writable = false;
    }
    if (self->sent == self->size) {
        fa_exchange_finish(exchange, NULL);
    } else if (self->sent == self->cached) {
        fa_exchange_dispatch(exchange, cache_stretch);
    }
}

static void advance(fa_exchange *exchange)
{
    read_call *self = (read_call *)exchange;
    if (fa_exchange_stop_if_asked(exchange) || exchange->away) {
        return;
    }
    if (!self->described && self->exchange.writable) {
        describe(self);
    }
    if (self->described && !exchange->over) {
        send_payload(self);
    }
}

static bool read_request(fa_exchange *exchange, const ProtobufCMessage *message, fa_error *err)
{
    read_call *self = (read_call *)exchange;
    const Fedagg__V1__UpdateRequest *request = (const Fedagg__V1__UpdateRequest *)message;
    self->fd = -1;
    exchange->writable = true;
    self->awaited = (fa_external_round){request->round, request->seal};
    self->index = request->index;
    self->sent = self->cached = request->offset;
    const fa_run *run = fa_exchange_run(exchange, request->run_id, err);
    return run && fa_run_check_external(run, err);
}

static void destroy(fa_exchange *exchange)
{
    if (exchange->asked) {
        fa_fs_close(((read_call *)exchange)->fd);
    }
}

static const fa_exchange_type type = {.name = "ReadUpdate",
                                      .first_phase = "Await",
                                      .size = sizeof(read_call),
                                      .read = read_request,
                                      .advance = advance,
                                      .destroy = destroy,
                                      .streams = true};
const fa_route fa_route_read_update = FA_EXCHANGE_ROUTE(fa_method_read_update, type);
