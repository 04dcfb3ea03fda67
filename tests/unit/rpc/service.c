/* The rig's service. It runs on the server's threads, so it only records, and leaves the asserting to tests.
 */
#include <stdlib.h>
#include <string.h>

#include "tests/unit/rpc/rig.h"

typedef struct {
    test_rig *rig;
    fa_call *call;
    uint64_t allowed, sent;
    struct event *release;
    uint8_t *lent; /* freed in on_close, so that a sanitizer sees any later use */
} served_call;

static void *open_call(void *service, fa_call *call, fa_error *err)
{
    served_call *self = calloc(1, sizeof *self);
    if (!self) {
        fa_error_set(err, FA_NO_MEMORY, "out of memory");
        return NULL;
    }
    self->rig = service;
    self->call = call;
    self->rig->last_loop = fa_call_loop(call);
    self->rig->opened++;
    return self;
}

static void on_close(void *context, const fa_error *outcome)
{
    (void)outcome;
    served_call *self = context;
    if (self->release) {
        event_free(self->release);
    }
    free(self->lent);
    self->rig->closed++;
    free(self);
}

static void on_recorded_close(void *context, const fa_error *outcome)
{
    served_call *self = context;
    rig_note_close(&self->rig->served, self->call, outcome);
    on_close(self, outcome);
}

static void on_release(evutil_socket_t fd, short what, void *context)
{
    (void)fd;
    (void)what;
    fa_call_allow(((served_call *)context)->call, UINT64_MAX);
}

static void *open_push(void *service, fa_call *call, fa_error *err)
{
    test_rig *rig = service;
    if (rig->script.open_failure.code != FA_OK) {
        *err = rig->script.open_failure;
        return NULL;
    }
    served_call *self = open_call(service, call, err);
    if (self) {
        self->allowed = rig->script.allowance;
        self->release = event_new(fa_call_loop(call), -1, 0, on_release, self);
        rig->release = self->release;
        fa_call_allow(call, self->allowed);
        fa_call_expect_input(call, !rig->script.patient);
    }
    return self;
}

static void answer_push(served_call *self, const fa_error *outcome)
{
    Fedagg__V1__PushResponse response = FEDAGG__V1__PUSH_RESPONSE__INIT;
    fa_call_send(self->call, &response.base);
    fa_call_finish(self->call, outcome);
}

static void on_push_message(void *context, const ProtobufCMessage *message)
{
    (void)message;
    served_call *self = context;
    self->rig->served.messages++;
    if (self->rig->script.early_answer.code != FA_OK) {
        answer_push(self, &self->rig->script.early_answer);
    }
}

static void on_push_bulk(void *context, const uint8_t *data, size_t size)
{
    served_call *self = context;
    rig_note_bulk(&self->rig->served, data, size);
    if (self->rig->served.bulk == self->allowed) {
        self->allowed += self->rig->script.step;
        fa_call_allow(self->call, self->allowed);
    }
}

static void on_push_end(void *context)
{
    answer_push(context, NULL);
}

static void send_more(void *context)
{
    served_call *self = context;
    const rig_script *script = &self->rig->script;
    uint64_t size = fa_min(script->size - self->sent, script->piece ? script->piece : UINT64_MAX);
    if (size == 0) {
        fa_call_finish(self->call, NULL);
    } else if (self->lent) {
        fa_call_send_bulk(self->call, self->lent + self->sent, size);
    } else {
        rig_send_bulk(self->rig, self->call, script->source, self->sent, size);
    }
    self->sent += size;
}

static void on_pull(void *context, const ProtobufCMessage *message)
{
    (void)message;
    served_call *self = context;
    const rig_script *script = &self->rig->script;
    self->lent = script->source == FROM_MEMORY ? malloc(script->size + 1) : NULL;
    if (self->lent) {
        memcpy(self->lent, self->rig->payload, script->size);
    }
    Fedagg__V1__PullResponse header = FEDAGG__V1__PULL_RESPONSE__INIT;
    fa_call_send(self->call, &header.base);
    send_more(self);
}

static void on_wait(void *context, const ProtobufCMessage *message)
{
    (void)message;
    served_call *self = context;
    Fedagg__V1__WaitResponse heartbeat = FEDAGG__V1__WAIT_RESPONSE__INIT;
    fa_call_send(self->call, &heartbeat.base);
    if (self->rig->script.cancels) {
        fa_call_cancel(self->call);
    }
}

static void on_status(void *context, const ProtobufCMessage *message)
{
    (void)message;
    served_call *self = context;
    if (self->rig->notes_caller) {
        const fa_certificate *caller = fa_call_certificate(self->call);
        self->rig->caller = caller ? *caller : (fa_certificate){0};
    }
    Fedagg__V1__Status status = FEDAGG__V1__STATUS__INIT;
    fa_call_send(self->call, &status.base);
    fa_call_finish(self->call, NULL);
}

static const fa_call_handler push = {.on_message = on_push_message,
                                     .on_bulk = on_push_bulk,
                                     .on_end = on_push_end,
                                     .on_close = on_recorded_close};
static const fa_call_handler pull = {
    .on_message = on_pull, .on_writable = send_more, .on_close = on_recorded_close};
static const fa_call_handler wait = {.on_message = on_wait, .on_close = on_recorded_close};
static const fa_call_handler status = {.on_message = on_status, .on_close = on_close};

const fa_route rig_routes[] = {
    {&fa_method_push, &push, open_push},
    {&fa_method_pull, &pull, open_call},
    {&fa_method_wait, &wait, open_call},
    {&fa_method_status, &status, open_call},
};
