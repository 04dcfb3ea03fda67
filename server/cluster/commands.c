/* Any replica takes admins' commands. The run judges each as a standalone run would. The new controls go to
 * etcd with the round's key, so no claim that was judged under the old ones can follow. The command takes
 * effect here as it does everywhere, when the replica follows that change. */
#include <inttypes.h>

#include "core/text.h"
#include "server/cluster/internal.h"

/* Returns the command that is under way, or else takes the next. */
static fa_admin_command *current_command(fa_cluster *self)
{
    self->command = self->command ? self->command : fa_queue_take(&self->commands);
    return self->command;
}

static void answer(fa_cluster *self, const fa_error *why_not)
{
    self->is_command_committed = false;
    self->has_acted = true;
    fa_status_refresh(self);
    fa_admin_answer(self->command, why_not);
    self->command = NULL;
}

void fa_cluster_refuse_commands(fa_cluster *self, const fa_error *why)
{
    while (current_command(self)) {
        answer(self, why);
    }
}

/* ---- Draining, which concerns this replica alone, and ends with its process */

static void drain(fa_cluster *self, fa_admin_command *command)
{
    bool wanted = command->request->draining;
    command->repeated = wanted == self->is_draining;
    FA_APPEND(command->summary, "%s is %s", self->address, wanted ? "draining" : "taking updates");
    fa_admin_action action = {command->who, self->slot->state.run_id.text, wanted ? "drain" : "undrain",
                              command->summary};
    fa_error err;
    if (!command->repeated && !fa_audit_record(&self->host->audit, &action, &err)) {
        answer(self, &err);
        return;
    }
    self->is_draining = wanted;
    fa_slot_announce(self->slot);
    self->is_command_committed = self->has_acted = true; /* it is answered once the member's key says so */
}

/* ---- Commands for the whole cluster */

static bool commit(fa_cluster *self, const fa_admin_command *command, fa_error *err)
{
    fa_audit_message draft;
    fa_audit_describe(
        &(fa_admin_action){command->who, self->slot->state.run_id.text, command->action, command->summary},
        &draft);
    draft.record.order = self->view.round->orders + 1;

    fa_write write;
    fa_write_begin_round(self, &write);
    write.round.orders++;
    fa_write_put(&write, FA_KEY_CONTROLS, &command->controls->base);
    fa_write_put(&write, fa_key_numbered(FA_KEY_ORDERS, draft.record.order).text, &draft.record.base);
    if (command->request->order_case == FEDAGG__V1__CONTROL_REQUEST__ORDER_ROLL_BACK) {
        write.round.rollback = command->request->roll_back;
        write.round.rollback_changes++;
        write.round.offer = NULL;
        write.round.sealed = true;
    }
    write.round.sealed |= command->request->order_case == FEDAGG__V1__CONTROL_REQUEST__ORDER_CLOSE_ROUND;
    Fedagg__Cluster__Run run = *self->view.run;
    if (command->controls->server_lr && run.format < FA_CLUSTER_FORMAT) {
        run.format = FA_CLUSTER_FORMAT;
        fa_write_put(&write, FA_KEY_RUN, &run.base);
    }
    bool ok = fa_write_commit(self, &write, err);
    self->is_command_committed = write.revision > 0;
    return ok;
}

/* The leader may have stepped a sealed round already, and any later leader must take the same step. */
static bool check_step_is_ahead(const fa_cluster *self, const fa_admin_command *command, fa_error *err)
{
    return !self->view.round->sealed ||
           fa_fail(err, FA_UNAVAILABLE,
                   "--server-lr cannot change until round %" PRIu64 ", which has closed, is published",
                   command->round);
}

/* If the round's key has changed meanwhile, the next step judges the command afresh. */
static bool attempt(fa_cluster *self, fa_admin_command *command, fa_error *err)
{
    fa_error why_not;
    bool is_sound =
        fa_run_judge_command(self->run, command, &why_not) &&
        (command->repeated || !command->sets_rate || check_step_is_ahead(self, command, &why_not));
    if (!is_sound || command->repeated) {
        answer(self, is_sound ? NULL : &why_not);
        return true;
    }
    bool ok = commit(self, command, err);
    fa_controls_free(command->controls);
    command->controls = NULL;
    return ok;
}

static void conclude(fa_cluster *self, const fa_admin_command *command)
{
    bool is_given_up = command->request->order_case == FEDAGG__V1__CONTROL_REQUEST__ORDER_ROLL_BACK &&
                       fa_controls_last_rollback(self->view.controls) < command->round;
    answer(self, is_given_up
                     ? &(fa_error){FA_NOT_FOUND, "the leader could not get that version, so the round "
                                                 "goes on; its log says why"}
                     : NULL);
}

bool fa_cluster_apply_command(fa_cluster *self, fa_error *err)
{
    fa_admin_command *command = current_command(self);
    if (!command) {
        return true;
    }
    bool is_drain = command->request->order_case == FEDAGG__V1__CONTROL_REQUEST__ORDER_DRAINING;
    if (self->view.round->rollback && !is_drain) {
        return true;
    }
    if (self->is_command_committed) {
        conclude(self, command);
    } else if (is_drain) {
        drain(self, command);
    } else if (!fa_run_is_current(self->run, command->given_at)) {
        fa_run_make_current(self->run);
    } else {
        return attempt(self, command, err);
    }
    return true;
}

bool fa_cluster_copy_audit(fa_cluster *self, fa_error *err)
{
    uint64_t count = 0;
    bool ok = self->view.round->orders == 0 || fa_audit_count_commands(&self->host->audit, &count, err);
    while (ok && count < self->view.round->orders && !self->stopping) {
        fa_key key = fa_key_numbered(FA_KEY_ORDERS, ++count);
        Fedagg__Store__Action *record =
            fa_cluster_read(self, key.text, &fedagg__store__action__descriptor, err);
        ok = record && ((record->entry && record->order == count) || fa_key_fail_foreign(key.text, err)) &&
             fa_audit_append(&self->host->audit, record, err);
        fedagg__store__action__free_unpacked(record, NULL);
    }
    return ok;
}
