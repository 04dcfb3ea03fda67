#include "server/cluster/etcd/call.h"

#include <inttypes.h>
#include <string.h>

#include "core/checked.h"
#include "core/clock.h"
#include "server/api/access/secret.h"
#include "server/store/records.h"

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
const fa_etcd_method fa_etcd_method_status = {METHOD("Maintenance/Status", status), .only_reads = true};
static const fa_etcd_method method_authenticate = {METHOD("Auth/Authenticate", authenticate)};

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
     ": the user's role needs to read and write the cluster's keys"},
    {"user name is empty", FA_UNAUTHENTICATED,
     ": give --etcd-user and --etcd-password-file, or a client certificate that names a user"},
    {"authentication failed", FA_UNAUTHENTICATED, ": check --etcd-user and --etcd-password-file"},
    {"too many requests", FA_UNAVAILABLE, ""},
    {"request is too large", FA_LIMIT_EXCEEDED, ": see its --max-request-bytes"},
    {"too many operations", FA_LIMIT_EXCEEDED, ": see its --max-txn-ops"},
    {"deadline", FA_TIMEOUT, ": it may be down, or have no quorum"},
};

void fa_etcd_call_explain(const fa_etcd_call *exchange, fa_error *err)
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

static bool check_header(const fa_etcd_call *exchange, const Etcdserverpb__ResponseHeader *header,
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
    fa_etcd_call *exchange = context;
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

static fa_error outcome_of(const fa_etcd_call *exchange, const fa_error *status)
{
    if (exchange->failure.code != FA_OK) {
        return exchange->failure;
    }
    if (exchange->answered && !exchange->method->endless) {
        return (fa_error){FA_OK};
    }
    fa_error outcome =
        status->code == FA_OK ? (fa_error){FA_UNAVAILABLE, "it ended the call early"} : *status;
    fa_etcd_call_explain(exchange, &outcome);
    return outcome;
}

static void conclude_exchange(fa_etcd_call *exchange, const fa_error *outcome)
{
    protobuf_c_message_free_unpacked(exchange->request, NULL);
    exchange->request = NULL;
    if (fa_etcd_blames_endpoint(outcome)) {
        fa_etcd_endpoints_refresh(&exchange->etcd->endpoints);
    }
    exchange->end(exchange->context, outcome);
}

/* Concludes the exchange if the call cannot be started. */
static void place_call(fa_etcd_call *exchange, const fa_etcd_method *method, const fa_call_handler *handler,
                       const ProtobufCMessage *request, uint64_t timeout)
{
    fa_channel *channel = exchange->etcd->endpoints.channels[exchange->endpoint];
    const fa_login *login = &exchange->etcd->login;
    const char *token = method == &method_authenticate ? NULL : login->token;
    fa_error err;
    exchange->generation = login->generation;
    exchange->token = token ? strdup(token) : NULL;
    exchange->call = !token || exchange->token || fa_fail_memory(&err)
                         ? fa_channel_call(channel, &method->rpc, handler, exchange, timeout, &err)
                         : NULL;
    if (!exchange->call) {
        fa_secret_free(exchange->token);
        exchange->token = NULL;
        fa_etcd_call_explain(exchange, &err);
        conclude_exchange(exchange, &err);
        return;
    }
    if (token) {
        fa_call_set_metadata(exchange->call, "token", exchange->token);
    }
    fa_call_send(exchange->call, request);
    if (!method->endless) {
        fa_call_end(exchange->call);
    }
}

/* ---- Logging in */

static void on_close(void *context, const fa_error *status);

static const fa_call_handler request_handler = {.on_message = on_message, .on_close = on_close};

/* The copy goes with it, so a request is sent again only once. */
static void send_again(fa_etcd_call *exchange)
{
    ProtobufCMessage *request = exchange->request;
    exchange->request = NULL;
    place_call(exchange, exchange->method, &request_handler, request, exchange->timeout);
    protobuf_c_message_free_unpacked(request, NULL);
}

static void on_token(void *context, const ProtobufCMessage *response)
{
    fa_etcd_call *exchange = context;
    const char *token = ((const Etcdserverpb__AuthenticateResponse *)response)->token;
    fa_login_set_token(&exchange->etcd->login, token, &exchange->failure);
}

static void on_login_close(void *context, const fa_error *status)
{
    fa_etcd_call *exchange = context;
    fa_login *login = &exchange->etcd->login;
    exchange->call = NULL;
    bool needs_none = strstr(status->message, "authentication is not enabled") != NULL;
    if (needs_none) {
        fa_login_set_token(login, NULL, &exchange->failure);
    }
    if (exchange->failure.code == FA_OK && (status->code == FA_OK || needs_none)) {
        send_again(exchange);
        return;
    }
    fa_error outcome = outcome_of(exchange, status);
    if (outcome.code == FA_UNAUTHENTICATED) {
        fa_login_note_refusal(login, &outcome);
    }
    conclude_exchange(exchange, &outcome);
}

static void log_in(fa_etcd_call *exchange)
{
    static const fa_call_handler handler = {.on_message = on_token, .on_close = on_login_close};
    const fa_etcd *etcd = exchange->etcd;
    fa_error err;
    Etcdserverpb__AuthenticateRequest request = ETCDSERVERPB__AUTHENTICATE_REQUEST__INIT;
    request.name = etcd->login.user;
    request.password = fa_login_password(&etcd->login, &err);
    if (request.password) {
        place_call(exchange, &method_authenticate, &handler, &request.base, etcd->timeout);
    } else {
        conclude_exchange(exchange, &err);
    }
    fa_secret_free(request.password);
}

/* ---- The request */

static void on_close(void *context, const fa_error *status)
{
    fa_etcd_call *exchange = context;
    bool needs_token = exchange->request && exchange->failure.code == FA_OK && !exchange->answered &&
                       fa_login_can_help(status, exchange->token != NULL);
    exchange->sent = !needs_token && fa_call_bytes_out(exchange->call) > 0;
    exchange->call = NULL;
    fa_secret_free(exchange->token);
    exchange->token = NULL;
    if (!needs_token) {
        fa_error outcome = outcome_of(exchange, status);
        conclude_exchange(exchange, &outcome);
    } else if (exchange->generation == exchange->etcd->login.generation) {
        log_in(exchange);
    } else {
        send_again(exchange); /* another exchange has logged in meanwhile */
    }
}

void fa_etcd_call_start(fa_etcd_call *exchange, size_t endpoint, const ProtobufCMessage *request,
                        uint64_t timeout)
{
    const fa_etcd *etcd = exchange->etcd;
    exchange->endpoint = endpoint;
    exchange->timeout = timeout;
    exchange->started_at = fa_now();
    exchange->floor = etcd->revision;
    exchange->sent = exchange->answered = false;
    exchange->failure.code = FA_OK;
    fa_error err;
    if (etcd->login.user && !(exchange->request = fa_record_copy(request, &err))) {
        conclude_exchange(exchange, &err);
    } else {
        place_call(exchange, exchange->method, &request_handler, request, timeout);
    }
}

void fa_etcd_call_cancel(fa_etcd_call *exchange)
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
    fa_etcd_call exchange;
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
    fa_etcd_call_start(&self->exchange, etcd->current, self->request, etcd->timeout);
}

static bool take_answer(void *context, const ProtobufCMessage *response, fa_error *err)
{
    const question *self = context;
    return !self->take || self->take(self->context, response, err);
}

static void end_try(void *context, const fa_error *outcome)
{
    question *self = context;
    const fa_etcd_call *exchange = &self->exchange;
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
        fa_etcd_call_cancel(&self->exchange);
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
