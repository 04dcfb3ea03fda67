/* ReadFile: sends another replica one file of a version, straight from the page cache. */
#include <fcntl.h>
#include <inttypes.h>

#include "core/checked.h"
#include "server/cluster/peer/call.h"
#include "server/cluster/peer/service.h"
#include "server/store/delta.h"
#include "server/store/optimizer_state.h"

enum {
    STRETCH_BYTES = 4 << 20
};

typedef struct {
    const char *name;
    fa_path (*path)(const fa_state *state, uint64_t version);
    bool is_offered;   /* it lies in offer/ until its version is published */
    bool replaces_own; /* and until then the replica's own file of that name is a different one */
} file_kind;

static const file_kind kinds[] = {
    [FEDAGG__CLUSTER__FILE_REQUEST__KIND__MODEL] = {"model", fa_model_path, .is_offered = true},
    [FEDAGG__CLUSTER__FILE_REQUEST__KIND__OPTIMIZER] = {"optimiser's state", fa_optimizer_state_path},
    [FEDAGG__CLUSTER__FILE_REQUEST__KIND__LEDGER] = {"ledger", fa_ledger_path, .is_offered = true,
                                                     .replaces_own = true},
    [FEDAGG__CLUSTER__FILE_REQUEST__KIND__DELTA] = {"delta", fa_delta_path},
};

typedef struct {
    fa_exchange exchange;
    const file_kind *kind;
    uint64_t version;
    int fd;
    uint64_t size, sent;

} file_call;

static bool is_published(const file_call *self)
{
    return self->version <= fa_run_summarize(self->exchange.slot->run).version;
}

/* Returns whether to look elsewhere. */
static bool is_missing_from(file_call *self, const fa_state *state, fa_error *err)
{
    self->fd = fa_fs_open(self->kind->path(state, self->version).text, O_RDONLY, err);
    return self->fd < 0 && err->code == FA_NOT_FOUND;
}

/* A file may move from the offer to its own place at any moment, so that is always the last place to look. */
static bool is_missing(file_call *self, fa_error *err)
{
    const fa_state *own = &self->exchange.slot->state;
    if (!self->kind->is_offered) {
        return is_missing_from(self, own, err);
    }
    fa_state offer = fa_offer_state(own);
    return (!is_published(self) || is_missing_from(self, own, err)) && is_missing_from(self, &offer, err) &&
           ((self->kind->replaces_own && !is_published(self)) || is_missing_from(self, own, err));
}

static bool open_file(void *context, fa_error *err)
{
    file_call *self = context;
    if (is_missing(self, err)) {
        return fa_fail(err, FA_NOT_FOUND, "it has no %s of version %" PRIu64, self->kind->name,
                       self->version);
    }
    return (self->fd >= 0 && fa_fs_size(self->fd, &self->size, err)) ||
           fa_fail(err, FA_UNAVAILABLE, "it cannot read its %s: %s", self->kind->name, err->message);
}

static void returned(fa_exchange *exchange)
{
    file_call *self = (file_call *)exchange;
    if (exchange->over) {
        return;
    }
    if (!exchange->job.ok) {
        fa_exchange_finish(exchange, &exchange->job_error);
        return;
    }
    Fedagg__Cluster__FileResponse response = FEDAGG__CLUSTER__FILE_RESPONSE__INIT;
    response.part_case = FEDAGG__CLUSTER__FILE_RESPONSE__PART_SIZE;
    response.size = self->size;
    fa_exchange_phase(exchange, "Send");
    fa_call_send(exchange->call, &response.base);
    self->exchange.writable = true;
}

static void advance(fa_exchange *exchange)
{
    file_call *self = (file_call *)exchange;
    if (fa_exchange_stop_if_asked(exchange) || !self->exchange.writable) {
        return;
    }
    uint64_t size = fa_min(self->size - self->sent, STRETCH_BYTES);
    fa_call_send_bulk_file(exchange->call, self->fd, self->sent, size);
    self->sent += size;
    self->exchange.writable = false;
    if (self->sent == self->size) {
        fa_exchange_finish(exchange, NULL);
    }
}

static bool read_request(fa_exchange *exchange, const ProtobufCMessage *message, fa_error *err)
{
    file_call *self = (file_call *)exchange;
    const Fedagg__Cluster__FileRequest *request = (const Fedagg__Cluster__FileRequest *)message;
    self->fd = -1;
    if ((size_t)request->kind >= FA_COUNT(kinds)) {
        return fa_fail(err, FA_INVALID, "there is no file of kind %d", (int)request->kind);
    }
    if (!fa_peer_require_run(exchange, err)) {
        return false;
    }
    self->kind = &kinds[request->kind];
    self->version = request->version;
    fa_exchange_dispatch(exchange, open_file);
    return true;
}

static void destroy(fa_exchange *exchange)
{
    if (exchange->asked) {
        fa_fs_close(((file_call *)exchange)->fd);
    }
}

static const fa_exchange_type type = {.name = "ReadFile",
                                      .first_phase = "Open",
                                      .size = sizeof(file_call),
                                      .read = read_request,
                                      .advance = advance,
                                      .returned = returned,
                                      .destroy = destroy,
                                      .streams = true};
const fa_route fa_route_read_file = FA_EXCHANGE_ROUTE(fa_method_read_file, type);
