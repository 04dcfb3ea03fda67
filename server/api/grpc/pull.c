/* Pull: waits for the version if it is still to come, opens it if it is an old one, opens the deltas if they
 * are the smaller download, hashes the tensors if the version's own digest does not cover what is sent, and
 * sends them. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "rpc/message.h"
#include "server/api/grpc/download.h"
#include "server/api/grpc/exchange.h"
#include "server/model/roles.h"
#include "server/run/table/archive.h"
#include "server/run/table/table.h"
#include "server/store/delta.h"

#define FLOWER_ORDER                                                                                         \
    "flower_order" /* the metadata key that the Flower adapter gives a model of named arrays */

enum {
    HASHED_AT_ONCE = 256 << 10,
    READS_A_JOB = 64, /* so that a large pull takes turns at the workers, and stops if it is cancelled */
};

typedef enum {
    AWAITING,
    OPENING,
    SENDING
} pull_step;

typedef struct {
    fa_exchange exchange;
    pull_step step;
    bool wants_newest, has_since, has_base, is_from_library;
    uint64_t number, since, base;
    fa_version *version;
    fa_download download;

    bool names_tensors;
    fa_hasher *hasher;    /* once the digest is being worked out */
    fa_download unhashed; /* a walk over the bytes that it covers */

    /* These are used only for a run that has ended and is not being served. */
    fa_run_entry ended;
    Fedagg__V1__PullRequest *request;
    fa_archived_version archived;
} pull_call;

static bool make_choice(fa_download *download, bool left_out, fa_error *err)
{
    if (!download->left_out) {
        download->left_out = malloc(download->schema->name_count);
        if (!download->left_out) {
            return fa_fail_memory(err);
        }
        memset(download->left_out, left_out, download->schema->name_count);
    }
    return true;
}

static bool choose_named(pull_call *self, char *const *names, size_t count, fa_error *err)
{
    fa_download *download = &self->download;
    for (size_t i = 0; i < count; i++) {
        const fa_tensor_name *name = fa_schema_find(download->schema, &(fa_tensor){.name = names[i]}, err);
        if (!name || !make_choice(download, true, err)) {
            return false;
        }
        download->left_out[name - download->schema->names] = false;
    }
    self->names_tensors = count > 0;
    return true;
}

/* Only the newest version knows when its tensors changed. Its answer holds for an older one too, but would
 * vary from one attempt to the next, which is why a download that continues must name its tensors instead. */
static bool leave_out_unchanged(pull_call *self, const fa_version *newest, fa_error *err)
{
    if (!self->has_since || self->since > self->number) {
        return true;
    }
    if (!make_choice(&self->download, false, err)) {
        return false;
    }
    const fa_schema *schema = self->download.schema;
    for (size_t i = 0; i < schema->name_count; i++) {
        self->download.left_out[i] |=
            self->since == self->number ||
            newest->notes[schema->names[i].entry - schema->entries].changed_in <= self->since;
    }
    return true;
}

/* A client that takes no roles gets zeros for a withheld tensor. That is harmless if it keeps its own values,
 * as the protocol asks. But the C library hands on whatever it pulls, and a Flower site trains from it. */
static bool would_use_zeros(const pull_call *self)
{
    const fa_download *download = &self->download;
    const fa_model *model = download->schema->model;
    return download->schema->has_withheld && !download->takes_roles && !download->header_only &&
           (self->is_from_library || fa_has_positional_names(model) ||
            fa_model_get_metadata(model, FLOWER_ORDER));
}

static bool check_withheld(const pull_call *self, fa_error *err)
{
    const fa_download *download = &self->download;
    size_t count = would_use_zeros(self) ? download->schema->name_count : 0;
    for (size_t i = 0; i < count; i++) {
        const fa_tensor_name *name = &download->schema->names[i];
        if (name->entry->withheld && !(download->left_out && download->left_out[i])) {
            return fa_fail(err, FA_UNSUPPORTED,
                           "only the sites have values for the local tensor '%s', and this client would take "
                           "zeros for them; upgrade fedagg there, or begin the run with --model",
                           name->text);
        }
    }
    return true;
}

/* A client that takes no roles may be older than the opaque types, and would fail with no word of the cause.
 */
static bool check_types(const fa_download *download, fa_error *err)
{
    size_t count = download->takes_roles ? 0 : download->schema->name_count;
    for (size_t i = 0; i < count; i++) {
        const fa_tensor_name *name = &download->schema->names[i];
        fa_dtype dtype = name->entry->tensor->dtype;
        if (fa_dtype_is_opaque(dtype) && !(download->left_out && download->left_out[i])) {
            return fa_fail(err, FA_UNSUPPORTED,
                           "tensor '%.400s' is %s, a type that this client does not know; upgrade fedagg "
                           "there, or set takes_roles in a client of your own",
                           name->text, fa_name_dtype(dtype));
        }
    }
    return true;
}

static bool close_choice(pull_call *self, fa_error *err)
{
    if (!check_withheld(self, err) || !check_types(&self->download, err)) {
        return false;
    }
    self->unhashed = (fa_download){.schema = self->download.schema,
                                   .left_out = self->names_tensors ? self->download.left_out : NULL,
                                   .takes_roles = self->download.takes_roles,
                                   .as_stored = self->download.as_stored};
    return true;
}

static bool check_offset(const pull_call *self, fa_error *err)
{
    uint64_t bytes = fa_download_bytes(&self->download);
    return self->download.skip <= bytes ||
           fa_fail(err, FA_INVALID, "offset %" PRIu64 " is past the download's end, at %" PRIu64,
                   self->download.skip, bytes);
}

/* An ended run has no record of when its tensors changed, so none is left out. */
static bool open_ended_run(void *context, fa_error *err)
{
    pull_call *self = context;
    const fa_host *host = self->exchange.service->host;
    if (!fa_archived_version_open(&self->archived, host->home.root.text, &self->ended, self->number,
                                  host->daemon_config, host->factory, err)) {
        return false;
    }
    self->version = fa_version_retain(self->archived.version);
    self->download.schema = self->archived.schema;
    return choose_named(self, self->request->tensors, self->request->n_tensors, err) &&
           close_choice(self, err);
}

static bool turn_to_ended_run(pull_call *self, const Fedagg__V1__PullRequest *request, fa_error *err)
{
    self->request = fa_message_copy(&request->base, err);
    if (!self->request) {
        return false;
    }
    self->number = self->wants_newest ? self->ended.version : self->number;
    self->download.run_id = self->ended.id.text;
    self->step = OPENING;
    fa_exchange_phase(&self->exchange, "Open");
    fa_exchange_dispatch(&self->exchange, open_ended_run);
    return true;
}

static bool open_old_version(pull_call *self, fa_error *err)
{
    self->version = fa_version_reopen(&self->exchange.slot->state, self->download.schema, self->number, err);
    if (!self->version && err->code == FA_NOT_FOUND) {
        return fa_fail(err, FA_NOT_FOUND, "version %" PRIu64 " is no longer kept; see --keep-versions",
                       self->number);
    }
    return self->version != NULL;
}

/* A chain with a gap only means a whole download. */
static bool open_files(void *context, fa_error *err)
{
    pull_call *self = context;
    fa_download *download = &self->download;
    if (!self->version && !open_old_version(self, err)) {
        return false;
    }
    if (!fa_delta_open_chain(&self->exchange.slot->state, download->schema, self->version,
                             download->deltas)) {
        download->deltas = 0;
    }
    return true;
}

static bool hash_some(void *context, fa_error *err)
{
    pull_call *self = context;
    self->hasher = self->hasher ? self->hasher : fa_hasher_create(err);
    void *buffer = malloc(HASHED_AT_ONCE);
    bool ok = (self->hasher && buffer) || fa_fail_memory(err);
    fa_download_range range;
    self->unhashed.version = self->version;
    for (size_t i = 0;
         ok && i < READS_A_JOB && fa_download_next_range(&self->unhashed, HASHED_AT_ONCE, &range); i++) {
        ok = fa_fs_read(range.fd, buffer, range.size, range.offset, err);
        fa_hasher_add(self->hasher, buffer, ok ? range.size : 0);
    }
    free(buffer);
    return ok || fa_fail_within(err, "version %" PRIu64, self->number);
}

static bool wait_for_version(pull_call *self, fa_error *err)
{
    uint64_t rounds = fa_slot_summarize(self->exchange.slot).rounds;
    if (rounds > 0 && !self->wants_newest && self->number > rounds) {
        return fa_fail(err, FA_NOT_FOUND,
                       "there will be no version %" PRIu64 ": the run ends with version %" PRIu64,
                       self->number, rounds);
    }
    fa_exchange_send_heartbeats(&self->exchange, FEDAGG__V1__PULL_RESPONSE__PART_HEARTBEAT);
    return true;
}

static bool choose_version(pull_call *self, fa_version *newest, fa_error *err)
{
    self->number = self->wants_newest ? newest->number : self->number;
    if (self->number > newest->number) {
        return wait_for_version(self, err);
    }
    if (!leave_out_unchanged(self, newest, err) || !close_choice(self, err)) {
        return false;
    }
    self->step = OPENING;
    fa_watch_move(&self->exchange.watch, NULL);
    self->version = self->number == newest->number ? fa_version_retain(newest) : NULL;
    size_t deltas = self->has_base ? fa_download_useful_deltas(&self->download, self->base, self->number) : 0;
    self->download.deltas = deltas;
    /* A chain is opened from its newest delta to its oldest. */
    if (!self->version || (deltas > 0 && self->version->delta_fds[deltas - 1] < 0)) {
        fa_exchange_phase(&self->exchange, "Open");
        fa_exchange_dispatch(&self->exchange, open_files);
    }
    return true;
}

static void await(pull_call *self)
{
    const fa_run_slot *slot = self->exchange.slot;
    fa_run *run = slot->run;
    fa_version *newest = run ? fa_run_newest(run) : NULL;
    self->download.schema = run ? fa_run_schema(run) : NULL;
    fa_error err;
    if (!(newest ? choose_version(self, newest, &err) : wait_for_version(self, &err))) {
        fa_exchange_finish(&self->exchange, &err);
    }
    fa_version_release(newest);
}

/* Returns false if there is more to hash first. */
static bool find_digest(pull_call *self, fa_digest *digest)
{
    fa_download_digest *shared = &self->version->download_digests[self->download.takes_roles];
    bool is_as_stored = fa_download_is_as_stored(&self->download);
    if (!self->names_tensors && (is_as_stored || shared->is_ready)) {
        *digest = is_as_stored ? self->version->digest : shared->digest;
        return true;
    }
    if (self->unhashed.next_name < self->unhashed.schema->name_count) {
        return false;
    }
    *digest = fa_hasher_digest(self->hasher);
    if (!self->names_tensors && !atomic_exchange(&shared->is_claimed, true)) {
        shared->digest = *digest;
        shared->is_ready = true;
    }
    return true;
}

static void prepare(pull_call *self)
{
    fa_exchange *exchange = &self->exchange;
    fa_error err;
    if (!exchange->job.ok) {
        fa_exchange_finish(exchange, &exchange->job_error);
    } else if (!check_offset(self, &err)) {
        fa_exchange_finish(exchange, &err);
    } else if (!find_digest(self, &self->download.digest)) {
        fa_exchange_dispatch(exchange, hash_some);
    } else {
        fa_exchange_phase(exchange, "Send");
        self->download.version = self->version;
        self->step = SENDING;
        self->exchange.writable = true;
    }
}

static void advance(fa_exchange *exchange)
{
    pull_call *self = (pull_call *)exchange;
    if (self->step == AWAITING && !fa_exchange_stop_if_asked(exchange)) {
        await(self);
    }
    if (self->step == OPENING && !exchange->away) {
        prepare(self);
    }
    if (self->step == SENDING && self->exchange.writable) {
        self->exchange.writable = false;
        if (!fa_download_continue(&self->download, exchange->call)) {
            fa_exchange_finish(exchange, NULL);
        }
    }
}

static bool read_request(fa_exchange *exchange, const ProtobufCMessage *message, fa_error *err)
{
    pull_call *self = (pull_call *)exchange;
    const Fedagg__V1__PullRequest *request = (const Fedagg__V1__PullRequest *)message;
    if (!fa_exchange_acquire(exchange, request->run_id, err)) {
        return false;
    }
    const fa_run_slot *slot = exchange->slot;
    self->wants_newest = request->wanted_case != FEDAGG__V1__PULL_REQUEST__WANTED_VERSION;
    self->number = request->version;
    self->has_since = request->held_case == FEDAGG__V1__PULL_REQUEST__HELD_SINCE_VERSION;
    self->since = request->since_version;
    self->has_base = request->rebuilds_case == FEDAGG__V1__PULL_REQUEST__REBUILDS_DELTA_BASE;
    self->base = request->delta_base;
    self->is_from_library = fa_call_is_from_library(self->exchange.call);
    fa_run *run = fa_slot_find_run(slot, request->run_id, err);
    /* A relay needs all of its parent's metadata, once. */
    bool is_for_new_relay = request->as_stored && !self->has_since && !request->header_only;
    self->download = (fa_download){.schema = run ? fa_run_schema(run) : NULL,
                                   .run_id = slot->state.run_id.text,
                                   .takes_roles = request->takes_roles,
                                   .as_stored = request->as_stored,
                                   .skip = request->offset,
                                   .with_tokenizer = request->with_tokenizer || is_for_new_relay,
                                   .header_only = request->header_only};
    if (run) {
        return choose_named(self, request->tensors, request->n_tensors, err);
    }
    if (err->code == FA_WRONG_RUN &&
        fa_run_table_find_ended(exchange->service->run_table, request->run_id, &self->ended)) {
        return turn_to_ended_run(self, request, err);
    }
    /* A pull can wait for there to be a model, unless it names tensors. */
    return err->code == FA_NO_MODEL && request->n_tensors == 0;
}

static void destroy(fa_exchange *exchange)
{
    pull_call *self = (pull_call *)exchange;
    fa_version_release(self->version);
    fa_hasher_free(self->hasher);
    free(self->download.left_out);
    fa_archived_version_close(&self->archived);
    fedagg__v1__pull_request__free_unpacked(self->request, NULL);
}

static const fa_exchange_type type = {.name = "Pull",
                                      .first_phase = "Await",
                                      .size = sizeof(pull_call),
                                      .read = read_request,
                                      .advance = advance,
                                      .destroy = destroy,
                                      .streams = true};
const fa_route fa_route_pull = FA_EXCHANGE_ROUTE(fa_method_pull, type);
