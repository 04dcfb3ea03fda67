#include "push.h"

#include <inttypes.h>
#include <stdlib.h>

#include "core/checked.h"
#include "machine.h"
#include "story.h"

static void tell(const push *self, const char *what)
{
    story_tell("%s's update %" PRIu64 " for round %" PRIu64 ": %s", update_client(self->id), self->id.variant,
               self->id.round, what);
}

static void end(push *self, const char *how)
{
    tell(self, how);
    fa_upload_clear(&self->upload);
    self->step = IDLE;
}

static void refuse_for_now(push *self, const push_target *target, const fa_error *why)
{
    EXPECT(why->code == FA_BUSY || why->code == FA_STORAGE_FAILED || why->code == FA_NO_MEMORY,
           "a sound update is refused for good: %s", why->message);
    if (why->code != FA_NO_MEMORY) {
        fa_run_want_room(target->run);
    }
    end(self, why->message);
}

/* Returns whether the update goes on. */
static bool heed(push *self, const push_target *target, const fa_round_actions *answer, const fa_error *err)
{
    referee_check_answer(target->referee, self->id, answer, err);
    if (answer->verdict == FA_REFUSE || answer->verdict == FA_REPEAT) {
        end(self, answer->verdict == FA_REFUSE ? err->message : "its receipt is repeated");
    }
    return answer->verdict == FA_PROCEED || answer->verdict == FA_COMPARE;
}

static bool describe(push *self, fa_run *run, fa_error *err)
{
    const fa_schema *schema = fa_run_schema(run);
    fa_update_meta meta = {
        .client = update_client(self->id), .round = self->id.round, .weight = update_weight(self->id)};
    fa_staged_update *update =
        fa_update_create(schema, fa_run_staging(run), &meta, update_is_delta(self->id), err);
    self->upload.update = update;
    return update && fa_update_add(update, fa_model_find(schema->model, "weight"), err) &&
           (!update_has_bias(self->id) || fa_update_add(update, fa_model_find(schema->model, "bias"), err));
}

static void admit(push *self, const push_target *target)
{
    fa_staged_update *update = self->upload.update;
    fa_error err;
    fa_room_answer room =
        fa_upload_needs_stage(&self->upload)
            ? fa_stage_reserve(&update->stage, update->meta.payload_bytes, the_machine()->now, &err)
            : FA_ROOM_GRANTED;
    if (room == FA_ROOM_SOON) {
        fa_run_want_memory(target->run);
        end(self, "it will not wait for memory");
    } else if (room == FA_ROOM_GRANTED && fa_upload_begin(&self->upload, &err)) {
        tell(self, "admitted");
        self->step = RECEIVING;
    } else {
        refuse_for_now(self, target, &err);
    }
}

void push_begin(push *self, const push_target *target, update_id id)
{
    *self = (push){.id = id};
    fa_error err;
    if (!describe(self, target->run, &err)) {
        refuse_for_now(self, target, &err);
        return;
    }
    fa_round_actions answer =
        fa_run_precheck(target->run, &self->upload.update->meta, false, &self->upload.base, &err);
    if (heed(self, target, &answer, &err)) {
        admit(self, target);
    } else if (answer.verdict == FA_WAIT) {
        end(self, "it will not wait for an answer");
    }
}

static void send_some(push *self)
{
    fa_upload *upload = &self->upload;
    size_t first = upload->received / sizeof(float);
    size_t count = fa_upload_allowance(upload) / sizeof(float) - first;
    count = chance_one_in(&the_machine()->dice, 3) ? count / 2 : count;
    float *values = story_allocate(NULL, count * sizeof *values);
    for (size_t i = 0; i < count; i++) {
        values[i] = update_value(self->id, first + i);
    }
    fa_error err;
    EXPECT(fa_upload_add(upload, (const uint8_t *)values, count * sizeof *values, &err), "%s", err.message);
    free(values);
}

static void receive(push *self, const push_target *target)
{
    fa_staged_update *update = self->upload.update;
    fa_error err;
    do {
        send_some(self);
        if (fa_stage_plan_write(&update->stage) && !fa_upload_write(&self->upload, &err)) {
            refuse_for_now(self, target, &err);
            return;
        }
        if (self->upload.received == update->meta.payload_bytes) {
            EXPECT(fa_upload_end(&self->upload, NULL, &err), "%s", err.message);
            self->step = OFFERING;
        }
    } while (self->step == RECEIVING && !chance_one_in(&the_machine()->dice, 6));
}

static void offer(push *self, const push_target *target)
{
    fa_staged_update *update = self->upload.update;
    update->settled = target->settled;
    update->why_lost = &self->why_lost;
    fa_error err;
    fa_round_actions answer = fa_run_submit(target->run, update, &err);
    if (heed(self, target, &answer, &err)) {
        tell(self, "offered");
        referee_note_offer(target->referee, self->id, &update->meta);
        self->step = COMMITTING;
    }
}

void push_advance(push *self, const push_target *target)
{
    if (self->step == RECEIVING) {
        receive(self, target);
    } else if (self->step == OFFERING) {
        offer(self, target);
    }
}

void push_drop(push *self)
{
    if (self->step == RECEIVING || self->step == OFFERING) {
        end(self, "the connection drops");
    }
}

void push_settle(push *self, const push_target *target, bool in_doubt)
{
    fa_staged_update *update = self->upload.update;
    uint64_t position = update->position;
    if (position > 0 && !the_machine()->dead) {
        referee_check_receipt(target->referee, self->id, position, fa_run_staging(target->run)->durable);
    } else if (in_doubt) {
        referee_note_doubt(target->referee, self->id);
    }
    if (position == 0) {
        refuse_for_now(self, target, &self->why_lost);
        return;
    }
    self->upload.update = NULL;
    sem_post(&update->released);
    end(self, "stored");
}
