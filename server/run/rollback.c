/* A rollback is a round that ends at once, with an old version's values in place of its updates' mean. From
 * there it is published like any other, so the version's rename commits it: a crash before that leaves the
 * round open with all its updates, and the order unanswered.
 *
 * All that could refuse it is read first, since a round that has closed cannot open again. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "core/text.h"
#include "server/run/internal.h"

void fa_rollback_clear(fa_rollback *rollback)
{
    fa_version_release(rollback->source);
    fa_model_free(rollback->model);
    *rollback = (fa_rollback){0};
}

/* ---- The order */

static uint64_t earlier_attempt(const fa_controls *controls, uint64_t order_id)
{
    for (size_t i = 0; order_id != 0 && i < controls->n_rollbacks; i++) {
        if (controls->rollbacks[i]->order_id == order_id) {
            return controls->rollbacks[i]->version;
        }
    }
    return 0;
}

static bool check_possible(fa_run *run, uint64_t version, fa_error *err)
{
    uint64_t newest = run->newest->number;
    if (run->combiner.rule->has_controls) {
        return fa_fail(err, FA_UNSUPPORTED,
                       "--aggregator %s cannot be rolled back: each client keeps a control variate, and the "
                       "server's would no longer be their mean",
                       run->config.aggregate.aggregator);
    }
    if (version > newest) {
        return fa_fail(err, FA_NOT_FOUND, "there is no version %" PRIu64 "; the newest is %" PRIu64, version,
                       newest);
    }
    if (run->external_request.round == newest + 1) {
        return fa_fail(err, FA_INVALID,
                       "round %" PRIu64
                       " has closed and awaits an admin's rule; publish it, and then roll back",
                       newest + 1);
    }
    return !fa_run_is_stuck(run, err) &&
           (run->controller.controls->n_rollbacks < FA_MAX_ROLLBACKS ||
            fa_fail(err, FA_LIMIT_EXCEEDED, "a run can be rolled back %d times", FA_MAX_ROLLBACKS));
}

static const char *values_of(const fa_rollback *rollback)
{
    return fa_model_tensors(rollback->model)->values;
}

bool fa_rollback_read_source(fa_run *run, uint64_t version, fa_error *err)
{
    const fa_state *state = &run->host->state;
    fa_rollback *rollback = &run->controller.rollback;
    rollback->source = fa_version_open(state, version, &rollback->model, err);
    if (!rollback->source) {
        return err->code == FA_NOT_FOUND &&
               fa_fail(err, FA_NOT_FOUND, "version %" PRIu64 " is no longer kept: see --keep-versions",
                       version);
    }
    return (fa_digest_equal(fa_model_header_digest(rollback->model), run->schema->header_digest) ||
            fa_fail(err, FA_CORRUPT, "%s is corrupt: it does not fit the model",
                    fa_model_path(state, version).text)) &&
           fa_version_check(rollback->source, state, rollback->model, err) &&
           fa_base_note_peaks(rollback->source, run->schema, values_of(rollback), err);
}

static bool propose(fa_run *run, fa_admin_command *command, fa_error *err)
{
    const fa_controls *now = run->controller.controls;
    Fedagg__Store__RolledBack added = FEDAGG__STORE__ROLLED_BACK__INIT;
    added.version = command->round;
    added.steps = fa_controls_steps(now, command->request->roll_back->version);
    added.order_id = command->request->roll_back->order_id;
    fa_controls next = *now;
    next.rollbacks = calloc(++next.n_rollbacks, sizeof(Fedagg__Store__RolledBack *));
    if (!next.rollbacks) {
        return fa_fail_memory(err);
    }
    for (size_t i = 0; i < next.n_rollbacks; i++) {
        next.rollbacks[i] = i < now->n_rollbacks ? now->rollbacks[i] : &added;
    }
    bool ok = fa_admin_propose(command, "rollback", &next, err);
    free(next.rollbacks);
    return ok;
}

bool fa_admin_roll_back(fa_run *run, fa_admin_command *command, fa_error *err)
{
    const Fedagg__V1__Rollback *request = command->request->roll_back;
    fa_rollback *rollback = &run->controller.rollback;
    uint64_t earlier = earlier_attempt(run->controller.controls, request->order_id);
    command->repeated = earlier > 0 && earlier <= run->newest->number;
    command->round = command->repeated ? earlier : run->newest->number + 1;
    FA_APPEND(command->summary, "version %" PRIu64 " has the values of version %" PRIu64, command->round,
              request->version);
    if (command->repeated || !check_possible(run, request->version, err)) {
        return command->repeated;
    }
    if (!fa_rollback_read_source(run, request->version, err) || !propose(run, command, err)) {
        fa_rollback_clear(rollback);
        return false;
    }
    return true;
}

/* The state is replaced where it lies, since there may be no memory for two. */
bool fa_rollback_restore_optimizer(fa_run *run, const fa_controls *controls, fa_error *err)
{
    const fa_rollback *rollback = &run->controller.rollback;
    uint64_t number = run->newest->number + 1;
    fa_optimizer_count_from(run->combiner.optimizer, number, fa_controls_steps(controls, number));
    return fa_optimizer_restore(run->combiner.optimizer, rollback->source->number, values_of(rollback), err);
}

static bool undo_optimizer(fa_run *run, fa_error *err)
{
    uint64_t newest = run->newest->number;
    fa_optimizer_count_from(run->combiner.optimizer, newest,
                            fa_controls_steps(run->controller.controls, newest));
    return fa_optimizer_restore(run->combiner.optimizer, newest, run->schema->values, err);
}

bool fa_rollback_begin(fa_run *run, fa_admin_command *command, fa_error *err)
{
    if (fa_rollback_restore_optimizer(run, command->controls, err) &&
        fa_controller_commit(run, command, err)) {
        run->controller.rollback.command = command;
        fa_coordinator_send(run, FA_EVENT_DISCARD);
        return true;
    }
    fa_rollback_clear(&run->controller.rollback);
    fa_error fatal;
    if (!undo_optimizer(run, &fatal)) {
        fa_host_fail(run->host, &fatal);
    }
    return false;
}

/* ---- Its publication */

/* Frozen tensors are the same in every version, and other threads read them. */
void fa_rollback_restore(fa_run *run, uint64_t number, fa_tensor_notes *notes)
{
    const fa_rollback *rollback = &run->controller.rollback;
    for (size_t i = 0; i < run->schema->count; i++) {
        const fa_entry *entry = &run->schema->entries[i];
        if (!entry->frozen) {
            memcpy(run->schema->values + entry->offset, values_of(rollback) + entry->offset,
                   entry->elements * fa_dtype_size(entry->tensor->dtype));
            notes[i] = (fa_tensor_notes){.peak = rollback->source->notes[i].peak, .changed_in = number};
        }
    }
}

/* With no ledger, so that neither the history nor a start finds the discarded updates. */
Fedagg__Store__Event *fa_rollback_describe(fa_run *run, ProtobufCBinaryData changed, fa_error *err)
{
    Fedagg__V1__RoundSummary summary = FEDAGG__V1__ROUND_SUMMARY__INIT;
    summary.round = run->newest->number + 1;
    summary.rollback_case = FEDAGG__V1__ROUND_SUMMARY__ROLLBACK_RESTORED_VERSION;
    summary.restored_version = run->controller.rollback.source->number;
    summary.discarded = run->round.tally.accepted;
    Fedagg__Store__Round record = FEDAGG__STORE__ROUND__INIT;
    record.summary = &summary;
    record.changed = changed;
    fa_privacy_record(run, &record);
    Fedagg__Store__Event event = FEDAGG__STORE__EVENT__INIT;
    event.event_case = FEDAGG__STORE__EVENT__EVENT_ROUND;
    event.round = &record;
    return fa_record_copy(&event.base, err);
}

void fa_rollback_settle(fa_run *run, const fa_error *why_not)
{
    fa_rollback *rollback = &run->controller.rollback;
    if (rollback->command) {
        fa_admin_answer(rollback->command, why_not);
        rollback->command = NULL;
    }
    if (!why_not) {
        fa_rollback_clear(rollback);
    }
}
