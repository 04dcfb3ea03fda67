/* Push: one update, through these steps. Any of them can end in a refusal, and none before the last leaves a
 * trace.
 *
 *     DESCRIBE  the header's messages are matched to the model and to kernels
 *     KNOCK     the round says whether it wants the update
 *     RESUME    it takes over what an earlier call left, if there is any
 *     QUEUE     or else the budget finds it room
 *     RECEIVE   the payload comes, as fast as its stage can take it
 *     CHECK     its file is completed, and the audit runs
 *     OFFER     the round gives it a place
 *     COMMIT    the commit thread stores it, and the receipt follows */
#include "rpc/aggregator.h"
#include "server/ingest/audit.h"
#include "server/ingest/upload.h"
#include "server/rules/rule.h"
#include "server/service/push_wire.h"

#define RECHECK_INTERVAL (200 * FA_MILLISECOND)
#define HANDOVER_INTERVAL (10 * FA_MILLISECOND)

typedef enum {
    DESCRIBE,
    KNOCK,
    RESUME,
    QUEUE,
    RECEIVE,
    CHECK,
    OFFER,
    COMMIT
} push_step;

typedef struct {
    fa_exchange exchange;
    push_step step;
    fa_upload upload;
    fa_upload_id id;
    fa_spot *spot;
    bool resume, refused;
    uint64_t opened_at, queued_at;
    uint64_t charged_disk;
    bool ended, audited;

    bool has_digest;
    fa_digest digest;

    /* The transport may always deliver one byte more than there is room for, so that a chunk out of place is
     * seen and refused, and does not wait for ever. This is that byte, if it came before the admission. */
    bool has_early_byte;
    uint8_t early_byte;
} push_call;

static void refuse(push_call *self, const fa_error *why)
{
    const fa_upload *upload = &self->upload;
    self->refused = true;
    fa_push_send_refusal(&self->exchange, upload->update ? upload->update->claim.client : "",
                         upload->at_fault ? upload->at_fault->tensor->name : NULL, why);
}

static void go_to(push_call *self, push_step step, const char *phase)
{
    self->step = step;
    fa_exchange_phase(&self->exchange, phase);
}

/* Acts on the verdicts that KNOCK and OFFER share. Returns whether the update goes on. */
static bool heed(push_call *self, const fa_actions *actions, fa_error *err)
{
    fa_exchange *exchange = &self->exchange;
    if (actions->verdict == FA_PROCEED || actions->verdict == FA_COMPARE) {
        return true;
    }
    if (actions->verdict == FA_REPEAT) {
        self->upload.update->claim.round = actions->round;
        fa_push_send_receipt(exchange, &self->upload.update->claim, actions->position, true);
    } else if (actions->verdict == FA_REFUSE || fa_run_is_stuck(exchange->service->run, err)) {
        refuse(self, err);
    } else {
        fa_exchange_wait(exchange, &exchange->service->host->settled, RECHECK_INTERVAL);
    }
    return false;
}

/* ---- The steps. Each goes on to the next, ends the call, or waits. */

static void knock(push_call *self)
{
    fa_claim *claim = &self->upload.update->claim;
    claim->digest = self->digest;
    fa_error err;
    fa_actions actions =
        fa_run_knock(self->exchange.service->run, claim, self->has_digest, &self->upload.base, &err);
    if (heed(self, &actions, &err)) {
        claim->round = actions.round;
        self->queued_at = fa_now();
        go_to(self, RESUME, "Queue");
    }
}

static void allow_more(push_call *self)
{
    const fa_upload *upload = &self->upload;
    uint64_t allowance = fa_upload_allowance(upload);
    fa_call_allow(self->exchange.call,
                  allowance - upload->resumed_from + (allowance == upload->update->claim.payload_bytes));
}

static void admit(push_call *self)
{
    fa_exchange *exchange = &self->exchange;
    fa_error err;
    if ((!self->upload.hasher && !fa_upload_begin(&self->upload, &err)) ||
        (self->has_early_byte && !fa_upload_add(&self->upload, &self->early_byte, 1, &err))) {
        refuse(self, &err);
        return;
    }
    go_to(self, RECEIVE, "Receive");
    fa_push_send_admission(exchange, &self->upload.update->claim, self->upload.resumed_from);
    fa_call_expect_input(exchange->call, !self->ended);
    fa_exchange_wait(exchange, &exchange->service->host->moved, 0);
    allow_more(self);
}

static void resume(push_call *self)
{
    fa_exchange *exchange = &self->exchange;
    fa_upload *upload = &self->upload;
    bool may_resume = self->resume && !self->has_early_byte;
    fa_spot_answer answer = fa_parking_enter(fa_run_parking(exchange->service->run), upload, &self->id,
                                             may_resume, exchange->watch.event, &self->spot);
    if (answer == FA_SPOT_NEW) {
        self->step = QUEUE;
    } else if (answer == FA_SPOT_RESUMED) {
        upload->resumed_from = upload->received;
        self->charged_disk = upload->update->stage.written;
        admit(self);
    } else {
        fa_exchange_wait(exchange, &exchange->service->host->moved, HANDOVER_INTERVAL);
    }
}

static void queue(push_call *self)
{
    fa_update *update = self->upload.update;
    fa_service *service = self->exchange.service;
    fa_error err;
    fa_room_answer answer =
        fa_upload_needs_stage(&self->upload)
            ? fa_stage_reserve(&update->stage, update->claim.payload_bytes, self->queued_at, &err)
            : FA_ROOM_GRANTED;
    if (answer == FA_ROOM_GRANTED) {
        admit(self);
    } else if (answer == FA_ROOM_SOON) {
        fa_run_want_memory(service->run);
        fa_exchange_wait(&self->exchange, fa_budget_signal(service->host->budget), RECHECK_INTERVAL);
    } else {
        refuse(self, &err);
    }
}

static bool write_stage(void *context, fa_error *err)
{
    return fa_stage_write(&((push_call *)context)->upload.update->stage, err);
}

static void write_behind(push_call *self)
{
    if (!self->exchange.away && fa_stage_plan_write(&self->upload.update->stage)) {
        fa_exchange_dispatch(&self->exchange, write_stage);
    }
}

static void receive(push_call *self)
{
    fa_error err;
    if (!self->ended) {
        write_behind(self);
    } else if (fa_upload_end(&self->upload, self->has_digest ? &self->digest : NULL, &err)) {
        go_to(self, CHECK, "Check");
    } else {
        refuse(self, &err);
    }
}

static bool audit(void *context, fa_error *err)
{
    fa_upload *upload = &((push_call *)context)->upload;
    return fa_audit(upload->update, upload->base, &upload->at_fault, err);
}

static void check(push_call *self)
{
    write_behind(self);
    if (self->exchange.away) {
        return;
    }
    if (!self->audited && fa_audit_is_needed(self->upload.update)) {
        self->audited = true;
        fa_exchange_dispatch(&self->exchange, audit);
    } else {
        go_to(self, OFFER, "Commit");
    }
}

static void offer(push_call *self)
{
    fa_exchange *exchange = &self->exchange;
    fa_update *update = self->upload.update;
    update->settled = exchange->job.done;
    update->why_lost = &exchange->job_error;
    fa_error err;
    fa_actions actions = fa_run_offer(exchange->service->run, update, &err);
    if (heed(self, &actions, &err)) {
        self->step = COMMIT;
        exchange->away = true;
    }
}

/* Only in a crowd does slowness cost an upload its room. */
static bool is_dawdling(push_call *self)
{
    const fa_service *service = self->exchange.service;
    if (!self->upload.update || !fa_run_is_crowded(service->run)) {
        return false;
    }
    uint64_t limit = service->host->config->idle_timeout;
    return self->step == DESCRIBE ? fa_now() - self->opened_at >= limit
                                  : self->step == RECEIVE && fa_upload_is_dawdling(&self->upload, limit);
}

/* Something has changed elsewhere, which may be a reason for the client to send no more. */
static void reconsider(push_call *self)
{
    fa_run *run = self->exchange.service->run;
    fa_error err;
    if (is_dawdling(self)) {
        fa_fail(&err, FA_BUSY, "the upload is barely moving, and others need its room");
        refuse(self, &err);
    } else if (self->step >= RESUME &&
               fa_run_knock(run, &self->upload.update->claim, false, NULL, &err).verdict == FA_REFUSE) {
        refuse(self, &err);
    } else if (fa_spot_is_wanted(self->spot)) {
        fa_fail(&err, FA_CANCELLED, "another call has taken over this upload");
        fa_exchange_finish(&self->exchange, &err);
    }
}

static void advance(fa_exchange *exchange)
{
    static void (*const steps[])(push_call *) = {[KNOCK] = knock,     [RESUME] = resume, [QUEUE] = queue,
                                                 [RECEIVE] = receive, [CHECK] = check,   [OFFER] = offer};
    push_call *self = (push_call *)exchange;
    if (self->step == COMMIT || fa_exchange_stop_if_asked(exchange)) {
        return;
    }
    if (exchange->woken && self->step <= RECEIVE) {
        reconsider(self);
    }
    exchange->woken = false;
    for (push_step before = DESCRIBE; !exchange->over && self->step != before && self->step != COMMIT;) {
        before = self->step;
        steps[before](self);
    }
}

/* ---- Back from other threads */

static void returned(fa_exchange *exchange)
{
    push_call *self = (push_call *)exchange;
    fa_update *update = self->upload.update;
    if (!update) {
        return;
    }
    fa_charge_bytes(FA_BYTES_DISK_WRITTEN, update->stage.written - self->charged_disk);
    self->charged_disk = update->stage.written;
    if (self->step == COMMIT && update->position > 0) {
        fa_push_send_receipt(exchange, &update->claim, update->position, false);
    } else if (exchange->over) {
        return;
    } else if (self->step == COMMIT || !exchange->job.ok) {
        refuse(self, &exchange->job_error);
    } else {
        allow_more(self);
    }
}

static bool discard(void *context, fa_error *err)
{
    (void)err;
    fa_upload_clear(&((push_call *)context)->upload);
    return true;
}

static void wind_down(fa_exchange *exchange)
{
    push_call *self = (push_call *)exchange;
    if (self->spot) {
        bool broke_off = self->step >= RECEIVE && self->step < COMMIT && exchange->outcome != FA_OK &&
                         !self->refused && exchange->job.ok && self->upload.received > 0;
        fa_parking_leave(fa_run_parking(exchange->service->run), self->spot, &self->upload, broke_off);
        self->spot = NULL;
    }
    fa_update *update = self->upload.update;
    fa_request *request = fa_exchange_take_request(exchange);
    if (update && update->position > 0) {
        self->upload.update = NULL;
        update->request = request;
        sem_post(&update->released);
    } else {
        fa_request_free(request);
    }
    if (self->upload.update && self->upload.update->stage.file.number > 0) {
        fa_exchange_dispatch(exchange, discard);
    } else {
        fa_upload_clear(&self->upload);
    }
}

/* ---- From the client */

static bool read_digest(push_call *self, ProtobufCBinaryData bytes, fa_error *err)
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

static void read_header(push_call *self, const Fedagg__V1__PushHeader *header)
{
    fa_error err;
    if (!self->upload.update) {
        self->upload.update = fa_push_read_claim(self->exchange.service, header, &err);
        self->resume = header->resume;
        self->opened_at = fa_now();
        if (!self->upload.update || !fa_push_read_id(header, &self->id, &err) ||
            (header->digest.len > 0 && !read_digest(self, header->digest, &err))) {
            fa_push_send_refusal(&self->exchange, header->client, NULL, &err);
            return;
        }
    }
    fa_update *update = self->upload.update;
    for (size_t i = 0; i < header->n_tensors; i++) {
        fa_tensor sent = fa_tensor_from_wire(header->tensors[i]);
        if (!fa_update_add(update, &sent, &err)) {
            fa_push_send_refusal(&self->exchange, update->claim.client, sent.name, &err);
            return;
        }
    }
    if (header->more) {
        return;
    }
    if (!fa_update_end_header(update, &err) ||
        !fa_rule_admit(fa_run_config(self->exchange.service->run), update, &self->upload.at_fault, &err)) {
        refuse(self, &err);
        return;
    }
    self->step = KNOCK;
    fa_call_expect_input(self->exchange.call, false);
}

static void refuse_disorder(push_call *self, const char *what)
{
    fa_error err;
    fa_fail(&err, FA_MALFORMED, "%s; a push is its whole header, then its chunks", what);
    refuse(self, &err);
}

static void on_message(void *context, const ProtobufCMessage *message)
{
    push_call *self = context;
    const Fedagg__V1__PushRequest *request = (const Fedagg__V1__PushRequest *)message;
    fa_exchange_enter(&self->exchange);
    fa_error err;
    if (request->part_case == FEDAGG__V1__PUSH_REQUEST__PART_HEADER && self->step == DESCRIBE) {
        read_header(self, request->header);
    } else if (request->part_case == FEDAGG__V1__PUSH_REQUEST__PART_DIGEST && self->step != DESCRIBE) {
        if (!read_digest(self, request->digest, &err)) {
            refuse(self, &err);
        }
    } else if (request->part_case != FEDAGG__V1__PUSH_REQUEST__PART_CHUNK) { /* an empty chunk is harmless */
        refuse_disorder(self, "a message is empty or out of place");
    }
    fa_exchange_leave(&self->exchange);
}

static void on_bulk(void *context, const uint8_t *data, size_t size)
{
    push_call *self = context;
    fa_exchange_enter(&self->exchange);
    fa_error err;
    if (self->step == DESCRIBE) {
        refuse_disorder(self, "a chunk came before the end of the header");
    } else if (self->step < RECEIVE) {
        self->has_early_byte = true;
        self->early_byte = *data;
    } else if (!fa_upload_add(&self->upload, data, size, &err)) {
        refuse(self, &err);
    }
    fa_exchange_leave(&self->exchange);
}

static void on_end(void *context)
{
    push_call *self = context;
    fa_exchange_enter(&self->exchange);
    self->ended = true;
    if (self->step == DESCRIBE) {
        refuse_disorder(self, "the stream ended before the end of the header");
    }
    fa_exchange_leave(&self->exchange);
}

static void *open_push(void *service, fa_call *call, fa_error *err)
{
    static const fa_exchange_type type = {.name = "Push",
                                          .size = sizeof(push_call),
                                          .advance = advance,
                                          .returned = returned,
                                          .wind_down = wind_down};
    fa_call_allow(call, 1);
    return fa_exchange_open(&type, service, call, "Admit", err);
}

static const fa_call_handler handler = {
    .on_message = on_message, .on_bulk = on_bulk, .on_end = on_end, .on_close = fa_exchange_closed};

const fa_route fa_route_push = {&fa_method_push, &handler, open_push};
