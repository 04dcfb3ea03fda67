/* Each lane has one push under way, and starts the next client's when that closes. A push is sent whole,
 * ahead of its admission, and lanes share connections, as the names of a gateway or a simulation do. */
#include "burst.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/clock.h"
#include "core/scalar.h"
#include "rpc/aggregator.h"
#include "rpc/channel.h"

#define TIMEOUT (60 * FA_SECOND)

typedef struct {
    const burst_plan *plan;
    fa_tensor update; /* any one, without its values */
    struct event_base *loop;
    uint64_t started, closed;
    bool failed;
    fa_error *err; /* gets the first failure */
} burst;

typedef struct {
    burst *owner;
    fa_channel *channel; /* the first `connections` lanes own theirs */
    bool counted;
} lane;

static void push_next(lane *self);

static void fail(burst *self, const fa_error *cause)
{
    if (!self->failed) {
        self->failed = true;
        *self->err = *cause;
        event_base_loopbreak(self->loop);
    }
}

static void on_message(void *context, const ProtobufCMessage *message)
{
    lane *self = context;
    const Fedagg__V1__PushResponse *response = (const Fedagg__V1__PushResponse *)message;
    if (response->answer_case == FEDAGG__V1__PUSH_RESPONSE__ANSWER_RECEIPT) {
        self->counted = !response->receipt->repeated;
    } else if (response->answer_case == FEDAGG__V1__PUSH_RESPONSE__ANSWER_REFUSAL) {
        fa_error cause;
        fa_error_set(&cause, FA_INVALID, "an update was refused: %s", response->refusal->message);
        fail(self->owner, &cause);
    }
}

static void on_close(void *context, const fa_error *outcome)
{
    lane *self = context;
    burst *owner = self->owner;
    if (outcome->code != FA_OK) {
        fail(owner, outcome);
    } else if (!self->counted) {
        fail(owner,
             &(fa_error){.code = FA_INVALID, .message = "an update got no receipt, or had one before"});
    } else if (++owner->closed == owner->plan->rows->shape[0]) {
        event_base_loopbreak(owner->loop);
    } else {
        push_next(self);
    }
}

static void send_update(const burst *self, fa_call *call, uint64_t client)
{
    char name[32];
    snprintf(name, sizeof name, "client-%" PRIu64, self->plan->first + client);
    Fedagg__V1__Tensor tensor = fa_tensor_to_wire(&self->update);
    Fedagg__V1__PushHeader header = FEDAGG__V1__PUSH_HEADER__INIT;
    header.client = name;
    header.round = self->plan->round;
    header.weighting_case = FEDAGG__V1__PUSH_HEADER__WEIGHTING_WEIGHT;
    header.weight = fa_scalar_load(self->plan->weights->dtype, self->plan->weights->values, client);
    header.tensors = (Fedagg__V1__Tensor *[]){&tensor};
    header.n_tensors = 1;
    Fedagg__V1__PushRequest request = FEDAGG__V1__PUSH_REQUEST__INIT;
    request.part_case = FEDAGG__V1__PUSH_REQUEST__PART_HEADER;
    request.header = &header;

    uint64_t size = fa_tensor_dense_bytes(&self->update);
    fa_call_send(call, &request.base);
    fa_call_send_bulk(call, (const uint8_t *)self->plan->rows->values + client * size, size);
    fa_call_end(call);
}

static void push_next(lane *self)
{
    static const fa_call_handler handler = {.on_message = on_message, .on_close = on_close};
    burst *owner = self->owner;
    if (owner->failed || owner->started == owner->plan->rows->shape[0]) {
        return;
    }
    fa_error cause;
    fa_call *call = fa_channel_call(self->channel, &fa_method_push, &handler, self, TIMEOUT, &cause);
    if (!call) {
        fail(owner, &cause);
        return;
    }
    self->counted = false;
    send_update(owner, call, owner->started++);
}

static bool drive(burst *self, lane *lanes, fa_error *err)
{
    const burst_plan *plan = self->plan;
    fa_channel_options options = {.server = plan->server, .idle_timeout = TIMEOUT};
    for (uint64_t i = 0; i < plan->connections * plan->depth; i++) {
        lanes[i].owner = self;
        lanes[i].channel = i < plan->connections ? fa_channel_create(self->loop, &options, err)
                                                 : lanes[i % plan->connections].channel;
        if (!lanes[i].channel) {
            self->failed = true;
            return false;
        }
        push_next(&lanes[i]);
    }
    if (!self->failed && event_base_dispatch(self->loop) != 0) {
        return fa_fail(err, FA_IO, "the event loop stopped early");
    }
    return !self->failed;
}

bool burst_run(const burst_plan *plan, fa_error *err)
{
    burst self = {.plan = plan, .update = *plan->rows, .loop = event_base_new(), .err = err};
    self.update.rank--;
    self.update.shape++;
    lane *lanes = calloc(plan->connections * plan->depth, sizeof *lanes);
    bool done = self.loop && lanes ? drive(&self, lanes, err) : fa_fail_memory(err);
    for (uint64_t i = 0; lanes && i < plan->connections; i++) {
        fa_channel_free(lanes[i].channel);
    }
    free(lanes);
    if (self.loop) {
        event_base_free(self.loop);
    }
    return done;
}
