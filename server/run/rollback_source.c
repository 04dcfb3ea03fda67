/* The rollback source, and the admin's command that supplies it.
 *
 * A rollback is a round that ends at once, and publishes an older version's values instead of its updates'
 * mean. The version's rename commits it like any other: a crash before that leaves the round open with all
 * its updates, and the command unanswered. A closed round cannot open again, so everything that could make
 * the command fail is read first. */
#include <inttypes.h>
#include <stdlib.h>

#include "core/text.h"
#include "server/run/internal.h"

void fa_rollback_clear(fa_rollback *rollback)
{
    fa_version_release(rollback->restored);
    fa_model_free(rollback->model);
    *rollback = (fa_rollback){0};
}

/* ---- The source */

static bool read_version(fa_run *run, uint64_t version, fa_error *err)
{
    fa_rollback *rollback = &run->controller.rollback;
    rollback->restored = fa_base_load(&run->slot->state, run->schema, version, &rollback->model, err);
    return rollback->restored ||
           (err->code == FA_NOT_FOUND &&
            fa_fail(err, FA_NOT_FOUND, "version %" PRIu64 " is no longer kept: see --keep-versions",
                    version));
}

/* The state is overwritten in place, since there may be no memory for two. */
static bool restore_optimizer(fa_run *run, uint64_t steps, fa_error *err)
{
    const fa_rollback *rollback = &run->controller.rollback;
    fa_optimizer_count_from(run->combiner.optimizer, run->newest->number + 1, steps);
    return fa_optimizer_restore(run->combiner.optimizer, rollback->restored->number,
                                fa_model_tensors(rollback->model)->values, err);
}

static bool produce(fa_next_version *next, fa_error *err)
{
    const fa_rollback *rollback = &next->run->controller.rollback;
    for (size_t i = 0; i < next->schema->count; i++) {
        if (!next->schema->entries[i].frozen) {
            next->notes[i] = (fa_tensor_notes){rollback->restored->notes[i].peak, .changed_in = next->number};
        }
    }
    return fa_schema_replace_values(next->schema, rollback->model, err);
}

/* The record names no ledger, so neither the history nor a start finds the discarded updates. */
static bool describe(fa_next_version *next, fa_error *err)
{
    const fa_run *run = next->run;
    Fedagg__V1__RoundSummary summary = FEDAGG__V1__ROUND_SUMMARY__INIT;
    summary.round = next->number;
    summary.rollback_case = FEDAGG__V1__ROUND_SUMMARY__ROLLBACK_RESTORED_VERSION;
    summary.restored_version = run->controller.rollback.restored->number;
    summary.discarded = run->round.tally.accepted;
    Fedagg__Store__Round record = FEDAGG__STORE__ROUND__INIT;
    record.summary = &summary;
    fa_privacy_record(run, &record);
    return fa_next_version_add_record(next, &record, err);
}

/* A rollback uses a version's number but none of the privacy budget, so the run may end a round later. */
static void announce(fa_next_version *next)
{
    fa_run *run = next->run;
    fa_report_version(next->records[0]->round->summary, run);
    if (!run->stopped_early) {
        uint64_t rounds = fa_privacy_last_round(run, next->number);
        fa_coordinator_step(run, (fa_round_event){FA_EVENT_SET_LENGTH, .rounds = rounds}, NULL);
    }
}

static void settle(fa_next_version *next, const fa_error *why_not)
{
    fa_rollback *rollback = &next->run->controller.rollback;
    if (rollback->command) {
        fa_admin_answer(rollback->command, why_not);
        rollback->command = NULL;
    }
}

static void release(fa_next_version *next)
{
    fa_rollback_clear(&next->run->controller.rollback);
}

static const fa_version_source source = {
    .produce = produce, .describe = describe, .announce = announce, .settle = settle, .release = release};

const fa_version_source *fa_rollback_source_open(fa_run *run, uint64_t version, uint64_t steps, fa_error *err)
{
    if (!read_version(run, version, err) || !restore_optimizer(run, steps, err)) {
        fa_rollback_clear(&run->controller.rollback);
        return NULL;
    }
    return &source;
}

/* ---- The command */

static uint64_t earlier_attempt(const fa_controls *controls, uint64_t command_id)
{
    for (size_t i = 0; command_id != 0 && i < controls->n_rollbacks; i++) {
        if (controls->rollbacks[i]->order_id == command_id) {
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
                       run->options.aggregate.aggregator);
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
    if (!read_version(run, request->version, err) || !propose(run, command, err)) {
        fa_rollback_clear(rollback);
        return false;
    }
    return true;
}

bool fa_rollback_begin(fa_run *run, fa_admin_command *command, fa_error *err)
{
    if (restore_optimizer(run, fa_controls_steps(command->controls, command->round), err) &&
        fa_controller_commit(run, command, err)) {
        run->controller.rollback.command = command;
        fa_publisher_supply(run, source);
        return true;
    }
    fa_rollback_clear(&run->controller.rollback);
    fa_error fatal;
    if (!fa_publisher_restore_optimizer(run, true, &fatal)) {
        fa_host_fail(run->host, &fatal);
    }
    return false;
}
