#include "server/cluster/etcd/call.h"

#include <inttypes.h>
#include <string.h>

#include "core/checked.h"
#include "core/clock.h"
#include "rpc/message.h"
#include "server/api/access/secret.h"

#define METHOD(name, stem)                                                                                   \
    {                                                                                                        \
        FA_METHOD("/etcdserverpb." name, etcdserverpb, stem##_request, stem##_response),                     \
            .largest_response = FA_ETCD_MAX_RESPONSE                                                         \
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

void fa_etcd_call_explain(const fa_etcd_call *call, fa_error *err)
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
    const char *address = call->etcd->endpoints.addresses[call->endpoint];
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

static bool check_header(const fa_etcd_call *call, const Etcdserverpb__ResponseHeader *header, fa_error *err)
{
    fa_etcd *etcd = call->etcd;
    const char *address = etcd->endpoints.addresses[call->endpoint];
    if (!header) {
        return fa_fail(err, FA_UNAVAILABLE, "etcd at %s gave an answer with no header", address);
    }
    if (etcd->cluster_id && header->cluster_id != etcd->cluster_id) {
        return fa_fail(err, FA_CORRUPT,
                       "etcd at %s is of cluster %" PRIx64 ", not %" PRIx64
                       ": it has been replaced, or the endpoints are of different clusters",
                       address, header->cluster_id, etcd->cluster_id);
    }
    if (call->method->linearizable && header->revision < call->floor) {
        return fa_fail(err, FA_CORRUPT,
                       "etcd at %s has gone back from revision %" PRId64 " to %" PRId64
                       ": it has lost data, or been restored from a backup",
                       address, call->floor, header->revision);
    }
    etcd->cluster_id = header->cluster_id;
    if (header->revision > etcd->revision) {
        etcd->revision = header->revision;
    }
    return true;
}

static void on_message(void *context, const ProtobufCMessage *response)
{
    fa_etcd_call *call = context;
    if (call->answered && !call->method->endless) {
        return;
    }
    call->answered = true;
    fa_error err;
    if (check_header(call, header_of(response), &err) &&
        (!call->take || call->take(call->context, response, &err))) {
        return;
    }
    call->failure = err;
    fa_call_cancel(call->rpc);
    if (err.code == FA_CORRUPT) {
        fa_etcd_halt(call->etcd, &err);
    }
}

static fa_error outcome_of(const fa_etcd_call *call, const fa_error *status)
{
    if (call->failure.code != FA_OK) {
        return call->failure;
    }
    if (call->answered && !call->method->endless) {
        return (fa_error){FA_OK};
    }
    fa_error outcome =
        status->code == FA_OK ? (fa_error){FA_UNAVAILABLE, "it ended the call early"} : *status;
    fa_etcd_call_explain(call, &outcome);
    return outcome;
}

static void conclude_call(fa_etcd_call *call, const fa_error *outcome)
{
    protobuf_c_message_free_unpacked(call->request, NULL);
    call->request = NULL;
    if (fa_etcd_blames_endpoint(outcome)) {
        fa_etcd_endpoints_refresh(&call->etcd->endpoints);
    }
    call->end(call->context, outcome);
}

/* Concludes the call if the call cannot be started. */
static void send_request(fa_etcd_call *call, const fa_etcd_method *method, const fa_call_handler *handler,
                         const ProtobufCMessage *request, uint64_t timeout)
{
    fa_channel *channel = call->etcd->endpoints.channels[call->endpoint];
    const fa_login *login = &call->etcd->login;
    const char *token = method == &method_authenticate ? NULL : login->token;
    fa_error err;
    call->generation = login->generation;
    call->token = token ? strdup(token) : NULL;
    call->rpc = !token || call->token || fa_fail_memory(&err)
                    ? fa_channel_call(channel, &method->rpc, handler, call, timeout, &err)
                    : NULL;
    if (!call->rpc) {
        fa_secret_free(call->token);
        call->token = NULL;
        fa_etcd_call_explain(call, &err);
        conclude_call(call, &err);
        return;
    }
    if (token) {
        fa_call_set_metadata(call->rpc, "token", call->token);
    }
    fa_call_send(call->rpc, request);
    if (!method->endless) {
        fa_call_end(call->rpc);
    }
}

/* ---- Logging in */

static void on_close(void *context, const fa_error *status);

static const fa_call_handler request_handler = {.on_message = on_message, .on_close = on_close};

/* The copy goes with it, so a request is sent again only once. */
static void send_again(fa_etcd_call *call)
{
    ProtobufCMessage *request = call->request;
    call->request = NULL;
    send_request(call, call->method, &request_handler, request, call->timeout);
    protobuf_c_message_free_unpacked(request, NULL);
}

static void on_token(void *context, const ProtobufCMessage *response)
{
    fa_etcd_call *call = context;
    const char *token = ((const Etcdserverpb__AuthenticateResponse *)response)->token;
    fa_login_set_token(&call->etcd->login, token, &call->failure);
}

static void on_login_close(void *context, const fa_error *status)
{
    fa_etcd_call *call = context;
    fa_login *login = &call->etcd->login;
    call->rpc = NULL;
    bool needs_none = strstr(status->message, "authentication is not enabled") != NULL;
    if (needs_none) {
        fa_login_set_token(login, NULL, &call->failure);
    }
    if (call->failure.code == FA_OK && (status->code == FA_OK || needs_none)) {
        send_again(call);
        return;
    }
    fa_error outcome = outcome_of(call, status);
    if (outcome.code == FA_UNAUTHENTICATED) {
        fa_login_note_refusal(login, &outcome);
    }
    conclude_call(call, &outcome);
}

static void log_in(fa_etcd_call *call)
{
    static const fa_call_handler handler = {.on_message = on_token, .on_close = on_login_close};
    const fa_etcd *etcd = call->etcd;
    fa_error err;
    Etcdserverpb__AuthenticateRequest request = ETCDSERVERPB__AUTHENTICATE_REQUEST__INIT;
    request.name = (char *)etcd->login.user;
    request.password = fa_login_password(&etcd->login, &err);
    if (request.password) {
        send_request(call, &method_authenticate, &handler, &request.base, etcd->timeout);
    } else {
        conclude_call(call, &err);
    }
    fa_secret_free(request.password);
}

/* ---- The request */

static void on_close(void *context, const fa_error *status)
{
    fa_etcd_call *call = context;
    bool needs_token = call->request && call->failure.code == FA_OK && !call->answered &&
                       fa_login_can_help(status, call->token != NULL);
    call->sent = !needs_token && fa_call_bytes_out(call->rpc) > 0;
    call->rpc = NULL;
    fa_secret_free(call->token);
    call->token = NULL;
    if (!needs_token) {
        fa_error outcome = outcome_of(call, status);
        conclude_call(call, &outcome);
    } else if (call->generation == call->etcd->login.generation) {
        log_in(call);
    } else {
        send_again(call); /* another call has logged in meanwhile */
    }
}

void fa_etcd_call_start(fa_etcd_call *call, size_t endpoint, const ProtobufCMessage *request,
                        uint64_t timeout)
{
    const fa_etcd *etcd = call->etcd;
    call->endpoint = endpoint;
    call->timeout = timeout;
    call->started_at = fa_now();
    call->floor = etcd->revision;
    call->sent = call->answered = false;
    call->failure.code = FA_OK;
    fa_error err;
    if (etcd->login.user && !(call->request = fa_message_copy(request, &err))) {
        conclude_call(call, &err);
    } else {
        send_request(call, call->method, &request_handler, request, timeout);
    }
}

void fa_etcd_call_cancel(fa_etcd_call *call)
{
    if (call->rpc && call->failure.code == FA_OK) {
        call->failure = (fa_error){FA_CANCELLED, "the call to etcd was cancelled"};
        fa_call_cancel(call->rpc);
    }
}

/* ---- For other threads */

typedef struct {
    fa_etcd_job job;
    fa_etcd_listener listener;
    fa_etcd_call call;
    const ProtobufCMessage *request;
    fa_etcd_taker *take;
    void *context;
    size_t tries;
    fa_error outcome;
} blocking_call;

static void conclude(blocking_call *self, const fa_error *outcome)
{
    self->outcome = *outcome;
    LIST_REMOVE(&self->listener, link);
    fa_etcd_finish(self->call.etcd, &self->job);
}

static void try_current(blocking_call *self)
{
    fa_etcd *etcd = self->call.etcd;
    self->tries++;
    fa_etcd_call_start(&self->call, etcd->current, self->request, etcd->timeout);
}

static bool take_answer(void *context, const ProtobufCMessage *response, fa_error *err)
{
    const blocking_call *self = context;
    return !self->take || self->take(self->context, response, err);
}

static void end_attempt(void *context, const fa_error *outcome)
{
    blocking_call *self = context;
    const fa_etcd_call *call = &self->call;
    fa_etcd *etcd = call->etcd;
    if (outcome->code != FA_OK && etcd->halt.code != FA_OK) {
        conclude(self, &etcd->halt);
        return;
    }
    if (fa_etcd_blames_endpoint(outcome)) {
        if (etcd->current == call->endpoint) {
            fa_etcd_prefer(etcd, fa_etcd_endpoint_after(etcd, call->endpoint));
        }
        if (self->tries < etcd->endpoints.count && !call->answered &&
            (call->method->only_reads || !call->sent)) {
            try_current(self);
            return;
        }
    }
    conclude(self, outcome);
}

static void on_change(fa_etcd_listener *listener)
{
    blocking_call *self = FA_OWNER(listener, blocking_call, listener);
    if (self->call.etcd->halt.code != FA_OK) {
        fa_etcd_call_cancel(&self->call);
    }
}

static void start_blocking_call(fa_etcd_job *job)
{
    blocking_call *self = FA_OWNER(job, blocking_call, job);
    fa_etcd *etcd = self->call.etcd;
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
    blocking_call self = {
        .job = {.start = start_blocking_call},
        .listener = {.on_change = on_change},
        .call = {.etcd = etcd, .method = method, .take = take_answer, .end = end_attempt, .context = &self},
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
