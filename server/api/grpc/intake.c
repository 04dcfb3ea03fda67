#include "server/api/grpc/intake.h"

#include "server/ingest/validate_staged.h"

#define RECHECK_INTERVAL (200 * FA_MILLISECOND)
#define PROGRESS_INTERVAL (100 * FA_MILLISECOND)
#define HANDOVER_INTERVAL (10 * FA_MILLISECOND)

void fa_intake_refuse(fa_intake *self, const fa_error *why)
{
    const fa_upload *upload = &self->upload;
    self->refused = true;
    fa_push_send_refusal(&self->exchange, upload->update ? upload->update->meta.client : "",
                         upload->at_fault ? upload->at_fault->tensor->name : NULL, why);
}

static void go_to(fa_intake *self, fa_intake_step step, const char *phase)
{
    self->step = step;
    fa_exchange_phase(&self->exchange, phase);
}

/* Acts on the verdicts that a precheck and a submission share. Returns whether the update goes on. */
static bool follow_verdict(fa_intake *self, const fa_round_actions *actions, fa_error *err)
{
    fa_exchange *exchange = &self->exchange;
    if (actions->verdict == FA_PROCEED || actions->verdict == FA_COMPARE) {
        return true;
    }
    if (actions->verdict == FA_REPEAT) {
        self->upload.update->meta.round = actions->round;
        self->upload.update->meta.staleness = actions->staleness;
        fa_push_send_receipt(exchange, &self->upload.update->meta, actions->position, true, self->durable);
    } else if (actions->verdict == FA_REFUSE || fa_run_is_stuck(exchange->slot->run, err)) {
        fa_intake_refuse(self, err);
    } else {
        fa_exchange_wait(exchange, &exchange->slot->settled, RECHECK_INTERVAL);
    }
    return false;
}

/* ---- The steps. Each goes on to the next, ends the call, or waits. */

static void precheck(fa_intake *self)
{
    fa_update_meta *meta = &self->upload.update->meta;
    meta->digest = self->digest;
    fa_error err;
    fa_round_actions actions = self->type->precheck(self, self->has_digest, &self->upload.base, &err);
    if (follow_verdict(self, &actions, &err)) {
        meta->round = actions.round;
        self->queued_at = fa_now();
        go_to(self, FA_INTAKE_RESUME, "Queue");
    }
}

static void allow_more(fa_intake *self)
{
    const fa_upload *upload = &self->upload;
    uint64_t allowance = fa_upload_allowance(upload);
    fa_call_allow(self->exchange.call,
                  allowance - upload->resumed_from + (allowance == upload->update->meta.payload_bytes));
}

static void admit(fa_intake *self)
{
    fa_exchange *exchange = &self->exchange;
    fa_error err;
    bool is_new = !self->upload.hasher;
    if ((is_new && !fa_upload_begin(&self->upload, &err)) ||
        (self->has_early_byte && !fa_upload_add(&self->upload, &self->early_byte, 1, &err))) {
        fa_intake_refuse(self, &err);
        return;
    }
    if (is_new && !self->has_early_byte) {
        fa_stage_watch_pace(&self->upload.update->stage);
    }
    fa_call_expect_bulk(exchange->call, self->upload.update->meta.payload_bytes - self->upload.resumed_from);
    go_to(self, FA_INTAKE_RECEIVE, "Receive");
    fa_push_send_admission(exchange, &self->upload.update->meta, self->upload.resumed_from);
    fa_call_expect_input(exchange->call, !self->ended);
    fa_exchange_wait(exchange, &exchange->slot->moved, 0);
    allow_more(self);
}

static void resume(fa_intake *self)
{
    fa_exchange *exchange = &self->exchange;
    fa_upload *upload = &self->upload;
    bool may_resume = self->resume && !self->has_early_byte;
    fa_upload_slot_answer answer =
        fa_resumable_enter(fa_run_resumable_uploads(exchange->slot->run), upload, &self->id, may_resume,
                           exchange->watch.event, &self->upload_slot);
    if (answer == FA_UPLOAD_SLOT_NEW) {
        self->step = FA_INTAKE_QUEUE;
    } else if (answer == FA_UPLOAD_SLOT_RESUMED) {
        upload->resumed_from = upload->received;
        self->charged_disk = upload->update->stage.written;
        admit(self);
    } else {
        fa_exchange_wait(exchange, &exchange->slot->moved, HANDOVER_INTERVAL);
    }
}

static void queue(fa_intake *self)
{
    fa_staged_update *update = self->upload.update;
    const fa_run_slot *slot = self->exchange.slot;
    fa_error err;
    fa_room_answer answer =
        fa_upload_needs_stage(&self->upload)
            ? fa_stage_reserve(&update->stage, fa_update_staged_bytes(update), self->queued_at, &err)
            : FA_ROOM_GRANTED;
    if (answer == FA_ROOM_GRANTED) {
        admit(self);
    } else if (answer == FA_ROOM_SOON) {
        fa_run_want_memory(slot->run);
        fa_exchange_wait(&self->exchange, fa_budget_signal(slot->budget), RECHECK_INTERVAL);
    } else {
        fa_intake_refuse(self, &err);
    }
}

static bool write_stage(void *context, fa_error *err)
{
    return fa_upload_write(&((fa_intake *)context)->upload, err);
}

static void write_behind(fa_intake *self)
{
    if (!self->exchange.away && fa_stage_plan_write(&self->upload.update->stage)) {
        fa_exchange_dispatch(&self->exchange, write_stage);
    }
}

static void note_progress(fa_intake *self)
{
    const fa_update_meta *meta = &self->upload.update->meta;
    if (meta->attempt != 0 && fa_now() >= self->progress_at + PROGRESS_INTERVAL) {
        self->progress_at = fa_now();
        fa_run_note_progress(self->exchange.slot->run, meta, self->upload.received);
    }
}

static void receive(fa_intake *self)
{
    fa_error err;
    if (!self->ended) {
        note_progress(self);
        if (!self->exchange.away && fa_stage_judge_pace(&self->upload.update->stage)) {
            allow_more(self);
        }
        write_behind(self);
    } else if (fa_upload_end(&self->upload, self->has_digest ? &self->digest : NULL, &err)) {
        go_to(self, FA_INTAKE_CHECK, "Check");
    } else {
        fa_intake_refuse(self, &err);
    }
}

static bool validate(void *context, fa_error *err)
{
    fa_upload *upload = &((fa_intake *)context)->upload;
    return fa_validate_staged(upload->update, upload->base, &upload->at_fault, err);
}

static void check(fa_intake *self)
{
    write_behind(self);
    if (self->exchange.away) {
        return;
    }
    if (!self->validated && fa_validate_staged_is_needed(self->upload.update)) {
        self->validated = true;
        fa_exchange_dispatch(&self->exchange, validate);
    } else {
        go_to(self, FA_INTAKE_SUBMIT, "Commit");
    }
}

static void submit(fa_intake *self)
{
    fa_exchange *exchange = &self->exchange;
    fa_staged_update *update = self->upload.update;
    update->settled = exchange->job.done;
    update->why_lost = &exchange->job_error;
    fa_error err;
    fa_round_actions actions = self->type->submit(self, &err);
    if (follow_verdict(self, &actions, &err)) {
        self->step = FA_INTAKE_COMMIT;
        exchange->away = true;
    }
}

/* A slow upload loses its room only while other uploads are waiting for room. */
static bool is_stalled(fa_intake *self)
{
    const fa_run_slot *slot = self->exchange.slot;
    if (!self->upload.update || !fa_run_is_crowded(slot->run)) {
        return false;
    }
    uint64_t limit = self->exchange.service->idle_timeout;
    return self->step == FA_INTAKE_DESCRIBE
               ? fa_now() - self->opened_at >= limit
               : self->step == FA_INTAKE_RECEIVE && fa_upload_is_stalled(&self->upload, limit);
}

/* Something has changed elsewhere, which may be a reason for the client to send no more. */
static void reconsider(fa_intake *self)
{
    fa_error err;
    if (is_stalled(self)) {
        fa_fail(&err, FA_BUSY, "the upload is barely moving, and others need its room");
        fa_intake_refuse(self, &err);
    } else if (self->step >= FA_INTAKE_RESUME &&
               self->type->precheck(self, false, NULL, &err).verdict == FA_REFUSE) {
        fa_intake_refuse(self, &err);
    } else if (fa_upload_slot_is_wanted(self->upload_slot)) {
        fa_fail(&err, FA_CANCELLED, "another call has taken over this upload");
        fa_exchange_finish(&self->exchange, &err);
    }
}

void fa_intake_advance(fa_exchange *exchange)
{
    static void (*const steps[])(fa_intake *) = {
        [FA_INTAKE_PRECHECK] = precheck, [FA_INTAKE_RESUME] = resume, [FA_INTAKE_QUEUE] = queue,
        [FA_INTAKE_RECEIVE] = receive,   [FA_INTAKE_CHECK] = check,   [FA_INTAKE_SUBMIT] = submit};
    fa_intake *self = (fa_intake *)exchange;
    if (self->step == FA_INTAKE_COMMIT || fa_exchange_stop_if_asked(exchange)) {
        return;
    }
    if (exchange->woken && self->step <= FA_INTAKE_RECEIVE) {
        reconsider(self);
    }
    exchange->woken = false;
    for (fa_intake_step before = FA_INTAKE_DESCRIBE;
         !exchange->over && self->step != before && self->step != FA_INTAKE_COMMIT;) {
        before = self->step;
        steps[before](self);
    }
}

/* ---- Back from other threads */

void fa_intake_returned(fa_exchange *exchange)
{
    fa_intake *self = (fa_intake *)exchange;
    fa_staged_update *update = self->upload.update;
    if (!update) {
        return;
    }
    fa_charge_bytes(FA_BYTES_DISK_WRITTEN, update->stage.written - self->charged_disk);
    self->charged_disk = update->stage.written;
    if (self->step == FA_INTAKE_COMMIT && update->position > 0) {
        fa_push_send_receipt(exchange, &update->meta, update->position, false, self->durable);
    } else if (exchange->over) {
        return;
    } else if (self->step == FA_INTAKE_COMMIT && exchange->job_error.code == FA_OK) {
        self->step = FA_INTAKE_SUBMIT;
    } else if (self->step == FA_INTAKE_COMMIT || !exchange->job.ok) {
        fa_intake_refuse(self, &exchange->job_error);
    } else {
        allow_more(self);
    }
}

static bool discard(void *context, fa_error *err)
{
    (void)err;
    fa_upload_clear(&((fa_intake *)context)->upload);
    return true;
}

void fa_intake_wind_down(fa_exchange *exchange)
{
    fa_intake *self = (fa_intake *)exchange;
    if (self->upload_slot) {
        bool broke_off = self->step >= FA_INTAKE_RECEIVE && self->step < FA_INTAKE_COMMIT &&
                         exchange->outcome != FA_OK && !self->refused && exchange->job.ok &&
                         self->upload.received > 0;
        fa_resumable_leave(fa_run_resumable_uploads(exchange->slot->run), self->upload_slot, &self->upload,
                           broke_off);
        self->upload_slot = NULL;
    }
    fa_staged_update *update = self->upload.update;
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
