#include "server/etcd/exchange.h"

#include <inttypes.h>
#include <string.h>

#include "core/checked.h"
#include "core/clock.h"

#define METHOD(name, stem)                                                                                   \
    {                                                                                                        \
        .path = "/etcdserverpb." name, .request = &etcdserverpb__##stem##_request__descriptor,               \
        .response = &etcdserverpb__##stem##_response__descriptor, .largest_response = FA_ETCD_MAX_RESPONSE   \
    }

const fa_etcd_method fa_etcd_method_range = {METHOD("KV/Range", range), .linearizable = true,
                                             .only_reads = true};
const fa_etcd_method fa_etcd_method_txn = {METHOD("KV/Txn", txn), .linearizable = true};
const fa_etcd_method fa_etcd_method_compact = {METHOD("KV/Compact", compaction)};
const fa_etcd_method fa_etcd_method_watch = {METHOD("Watch/Watch", watch), .endless = true};
const fa_etcd_method fa_etcd_method_grant = {METHOD("Lease/LeaseGrant", lease_grant)};
const fa_etcd_method fa_etcd_method_revoke = {METHOD("Lease/LeaseRevoke", lease_revoke)};
const fa_etcd_method fa_etcd_method_renew = {METHOD("Lease/LeaseKeepAlive", lease_keep_alive)};

/* etcd's errors share statuses, and are told apart by their words. */
static const struct {
    const char *words;
    fa_code code;
    const char *advice;
} known_errors[] = {
    {"database space exceeded", FA_STORAGE_FAILED, ": compact and defragment it, then disarm its alarm"},
    {"revision has been compacted", FA_OUT_OF_RANGE, ""},
    {"is a future revision", FA_INVALID, ""},
    {"etcdserver: permission denied", FA_UNAUTHENTICATED,
     ": the certificate's user needs the cluster's keys"},
    {"user name is empty", FA_UNAUTHENTICATED, ": it needs a client certificate that names a user"},
    {"too many requests", FA_UNAVAILABLE, ""},
    {"request is too large", FA_LIMIT_EXCEEDED, ": see its --max-request-bytes"},
    {"too many operations", FA_LIMIT_EXCEEDED, ": see its --max-txn-ops"},
    {"deadline", FA_TIMEOUT, ": it may be down, or have no quorum"},
};

void fa_exchange_explain(const fa_exchange *exchange, fa_error *err)
{
    /* After these, as after any other that comes without a known cause, a write may yet take effect. */
    if (err->code == FA_IO || err->code == FA_CANCELLED || err->code == FA_MALFORMED) {
        err->code = FA_UNAVAILABLE;
    }
    for (size_t i = 0; i < FA_COUNT(known_errors); i++) {
        if (strstr(err->message, known_errors[i].words)) {
            fa_error_set(err, known_errors[i].code, "%s%s", err->message, known_errors[i].advice);
            break;
        }
    }
    const char *address = exchange->etcd->endpoints.addresses[exchange->endpoint];
    if (strstr(err->message, address)) {
        fa_error_prefix(err, "etcd");
    } else {
        fa_error_prefix(err, "etcd at %s", address);
    }
}

bool fa_etcd_blames_endpoint(const fa_error *outcome)
{
    fa_code code = outcome->code;
    return code == FA_UNAVAILABLE || code == FA_TIMEOUT || code == FA_UNAUTHENTICATED ||
           code == FA_UNSUPPORTED;
}

static const Etcdserverpb__ResponseHeader *header_of(const ProtobufCMessage *response)
{
    size_t offset = protobuf_c_message_descriptor_get_field(response->descriptor, 1)->offset;
    return *(const Etcdserverpb__ResponseHeader *const *)(const void *)((const char *)response + offset);
}

static bool check_header(const fa_exchange *exchange, const Etcdserverpb__ResponseHeader *header,
                         fa_error *err)
{
    fa_etcd *etcd = exchange->etcd;
    const char *address = etcd->endpoints.addresses[exchange->endpoint];
    if (!header) {
        return fa_fail(err, FA_UNAVAILABLE, "etcd at %s gave an answer with no header", address);
    }
    if (etcd->cluster_id && header->cluster_id != etcd->cluster_id) {
        return fa_fail(err, FA_CORRUPT,
                       "etcd at %s is of cluster %" PRIx64 ", not %" PRIx64
                       ": it has been replaced, or the endpoints are of different clusters",
                       address, header->cluster_id, etcd->cluster_id);
    }
    if (exchange->method->linearizable && header->revision < exchange->floor) {
        return fa_fail(err, FA_CORRUPT,
                       "etcd at %s has gone back from revision %" PRId64 " to %" PRId64
                       ": it has lost data, or been restored from a backup",
                       address, exchange->floor, header->revision);
    }
    etcd->cluster_id = header->cluster_id;
    if (header->revision > etcd->revision) {
        etcd->revision = header->revision;
    }
    return true;
}

static void on_message(void *context, const ProtobufCMessage *response)
{
    fa_exchange *exchange = context;
    if (exchange->answered && !exchange->method->endless) {
        return;
    }
    exchange->answered = true;
    fa_error err;
    if (check_header(exchange, header_of(response), &err) &&
        (!exchange->take || exchange->take(exchange->context, response, &err))) {
        return;
    }
    exchange->failure = err;
    fa_call_cancel(exchange->call);
    if (err.code == FA_CORRUPT) {
        fa_etcd_halt(exchange->etcd, &err);
    }
}

static fa_error outcome_of(const fa_exchange *exchange, const fa_error *status)
{
    if (exchange->failure.code != FA_OK) {
        return exchange->failure;
    }
    if (exchange->answered && !exchange->method->endless) {
        return (fa_error){FA_OK};
    }
    fa_error outcome =
        status->code == FA_OK ? (fa_error){FA_UNAVAILABLE, "it ended the call early"} : *status;
    fa_exchange_explain(exchange, &outcome);
    return outcome;
}

static void on_close(void *context, const fa_error *status)
{
    fa_exchange *exchange = context;
    exchange->sent = exchange->call && fa_call_bytes_out(exchange->call) > 0;
    exchange->call = NULL;
    fa_error outcome = outcome_of(exchange, status);
    if (fa_etcd_blames_endpoint(&outcome)) {
        fa_etcd_endpoints_refresh(&exchange->etcd->endpoints);
    }
    exchange->end(exchange->context, &outcome);
}

void fa_exchange_start(fa_exchange *exchange, size_t endpoint, const ProtobufCMessage *request,
                       uint64_t timeout)
{
    static const fa_call_handler handler = {.on_message = on_message, .on_close = on_close};
    fa_etcd *etcd = exchange->etcd;
    exchange->endpoint = endpoint;
    exchange->started_at = fa_now();
    exchange->floor = etcd->revision;
    exchange->answered = false;
    exchange->failure.code = FA_OK;
    fa_error err;
    exchange->call = fa_channel_call(etcd->endpoints.channels[endpoint], &exchange->method->rpc, &handler,
                                     exchange, timeout, &err);
    if (!exchange->call) {
        on_close(exchange, &err);
        return;
    }
    fa_call_send(exchange->call, request);
    if (!exchange->method->endless) {
        fa_call_end(exchange->call);
    }
}

void fa_exchange_cancel(fa_exchange *exchange)
{
    if (exchange->call && exchange->failure.code == FA_OK) {
        exchange->failure = (fa_error){FA_CANCELLED, "the call to etcd was cancelled"};
        fa_call_cancel(exchange->call);
    }
}

/* ---- For other threads */

typedef struct {
    fa_etcd_job job;
    fa_etcd_listener listener;
    fa_exchange exchange;
    const ProtobufCMessage *request;
    fa_etcd_taker *take;
    void *context;
    size_t tries;
    fa_error outcome;
} question;

static void conclude(question *self, const fa_error *outcome)
{
    self->outcome = *outcome;
    LIST_REMOVE(&self->listener, link);
    fa_etcd_finish(self->exchange.etcd, &self->job);
}

static void try_current(question *self)
{
    fa_etcd *etcd = self->exchange.etcd;
    self->tries++;
    fa_exchange_start(&self->exchange, etcd->current, self->request, etcd->timeout);
}

static bool take_answer(void *context, const ProtobufCMessage *response, fa_error *err)
{
    const question *self = context;
    return !self->take || self->take(self->context, response, err);
}

static void end_try(void *context, const fa_error *outcome)
{
    question *self = context;
    const fa_exchange *exchange = &self->exchange;
    fa_etcd *etcd = exchange->etcd;
    if (outcome->code != FA_OK && etcd->halt.code != FA_OK) {
        conclude(self, &etcd->halt);
        return;
    }
    if (fa_etcd_blames_endpoint(outcome)) {
        if (etcd->current == exchange->endpoint) {
            fa_etcd_prefer(etcd, fa_etcd_endpoint_after(etcd, exchange->endpoint));
        }
        if (self->tries < etcd->endpoints.count && !exchange->answered &&
            (exchange->method->only_reads || !exchange->sent)) {
            try_current(self);
            return;
        }
    }
    conclude(self, outcome);
}

static void hear(fa_etcd_listener *listener)
{
    question *self = FA_OWNER(listener, question, listener);
    if (self->exchange.etcd->halt.code != FA_OK) {
        fa_exchange_cancel(&self->exchange);
    }
}

static void start_question(fa_etcd_job *job)
{
    question *self = FA_OWNER(job, question, job);
    fa_etcd *etcd = self->exchange.etcd;
    LIST_INSERT_HEAD(&etcd->listeners, &self->listener, link);
    if (etcd->halt.code != FA_OK) {
        conclude(self, &etcd->halt);
    } else {
        try_current(self);
    }
}

bool fa_etcd_ask(fa_etcd *etcd, const fa_etcd_method *method, const ProtobufCMessage *request,
                 fa_etcd_taker *take, void *context, fa_error *err)
{
    question self = {
        .job = {.start = start_question},
        .listener = {.hear = hear},
        .exchange = {.etcd = etcd, .method = method, .take = take_answer, .end = end_try, .context = &self},
        .request = request,
        .take = take,
        .context = context,
    };
    fa_etcd_run(etcd, &self.job);
    if (self.outcome.code != FA_OK) {
        *err = self.outcome;
    }
    return self.outcome.code == FA_OK;
}
