/* Reads a stored run into memory: the newest version, the history, recent receipts, then the open round from
 * its checkpoint and journal. Every start goes this way, a new run's too. It writes nothing, so a refusal
 * harms nothing. */
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "core/checked.h"
#include "core/clock.h"
#include "server/aggregate/combiner.h"
#include "server/run/internal.h"
#include "server/run/journal/checkpoint.h"
#include "server/run/journal/replay.h"
#include "server/run/options/fixed.h"
#include "server/run/options/limits.h"

static bool load_newest(fa_run *run, fa_error *err)
{
    const fa_state *state = &run->slot->state;
    bool found;
    uint64_t number;
    if (!fa_version_find_newest(state, &found, &number, err)) {
        return false;
    }
    if (!found) {
        return fa_fail(err, FA_CORRUPT, "%s holds no version of the model", state->models.text);
    }
    fa_model *model = NULL;
    fa_schema_rules rules = fa_rules_for_schema(&run->options.aggregate, run->host->factory);
    run->newest = fa_version_open(state, number, &model, err);
    run->schema = run->newest ? fa_schema_create(model, &rules, err) : NULL;
    bool ok =
        run->schema &&
        (fa_limits_check_stored(&run->options, run->schema, FA_RUN_LOADING, err) || run->slot->is_stopped) &&
        fa_schema_copy_values(run->schema, model, err);
    fa_model_free(model);
    return ok && fa_version_check(run->newest, state, run->schema->model, err) &&
           fa_base_note_peaks(run->newest, run->schema, run->schema->values, err) &&
           fa_bases_load(&run->bases, state, run->schema, number, fa_staleness_limit(&run->options.aggregate),
                         err);
}

static bool restore_update(void *run, const fa_ledger_entry *entry, fa_error *err)
{
    fa_round_event event = {FA_EVENT_RESTORE_UPDATE, .meta = &entry->meta, .position = entry->position,
                            .elapsed = entry->elapsed};
    return fa_coordinator_step(run, event, err).verdict != FA_REFUSE;
}

static bool restore_checkpointed(void *context, const fa_ledger_entry *entry, fa_error *err)
{
    fa_run *run = context;
    fa_combiner_count(&run->combiner, &entry->meta);
    return restore_update(run, entry, err);
}

static bool restore_ledger(fa_run *run, uint64_t round, uint64_t bytes, fa_error *err)
{
    fa_path path = fa_ledger_path(&run->slot->state, round);
    bool is_open = round > run->newest->number;
    return fa_ledger_read(&path, run->slot->state.salt, round, bytes,
                          is_open ? restore_checkpointed : restore_update, run, err);
}

static bool restore_closed_rounds(fa_run *run, fa_error *err)
{
    uint64_t newest = run->newest->number;
    uint64_t count = fa_max(fa_min(newest, FA_REMEMBERED_ROUNDS), newest - run->bases.oldest);
    for (uint64_t round = newest - count + 1; round <= newest; round++) {
        if (!restore_ledger(run, round, run->history.ledger_bytes[round % FA_MAX_STALENESS], err)) {
            return false;
        }
    }
    const Fedagg__V1__RoundSummary *last = fa_history_last_attended(&run->history, newest);
    for (size_t i = 0; last && i < last->n_missing; i++) {
        fa_round_event event = {FA_EVENT_RESTORE_MISSING, .client = last->missing[i]};
        if (fa_coordinator_step(run, event, err).verdict == FA_REFUSE) {
            return false;
        }
    }
    return true;
}

static bool needs_base(const fa_staged_update *update)
{
    bool needs = false;
    for (size_t i = 0; i < update->part_count; i++) {
        needs |= fa_part_needs_base(&update->parts[i]);
    }
    return needs && update->meta.weight > 0;
}

/* It is not among the run's bases if --max-staleness has been lowered. `is_lost` gets whether the update
 * cannot be folded, because the operator has removed that version. */
static bool find_base(const fa_run *run, fa_staged_update *update, bool *is_lost, fa_error *err)
{
    *is_lost = false;
    if (update->meta.staleness == 0) {
        return true;
    }
    uint64_t number = update->meta.round - 1;
    update->base = fa_bases_retain(&run->bases, number);
    update->base =
        update->base ? update->base : fa_base_load(&run->slot->state, run->schema, number, NULL, err);
    if (update->base || err->code == FA_NOT_FOUND) {
        *is_lost = !update->base && needs_base(update);
        return true;
    }
    return fa_fail_within(err, "the update from '%s' trained on version %" PRIu64, update->meta.client,
                          number);
}

static bool leave_out(fa_run *run, fa_ledger_entry *entry, fa_error *err)
{
    fa_log(FA_LOG_WARNING,
           "the update from '%s' trained on version %" PRIu64
           ", which has been removed, so it counts with weight 0",
           entry->meta.client, entry->meta.round - 1);
    entry->meta.weight = 0;
    return fa_journal_leave_out(&run->journal, entry->position, err);
}

static bool fold_again(void *context, const Fedagg__Store__Update *stored, const fa_ledger_entry *entry,
                       fa_error *err)
{
    fa_run *run = context;
    fa_staged_update *update = fa_update_read(stored, entry, run->schema, &run->staging, err);
    if (!update) {
        return false;
    }
    fa_ledger_entry counted = *entry;
    bool is_lost;
    if (!find_base(run, update, &is_lost, err) ||
        !(is_lost ? leave_out(run, &counted, err) : fa_combiner_add(&run->combiner, &update, 1, err))) {
        fa_update_release(update);
        return false;
    }
    fa_payload_file file;
    return fa_combiner_retire(&run->combiner, update, &file, err) &&
           fa_journal_keep(&run->journal, file, err) && restore_update(run, &counted, err);
}

static bool load_checkpoint(fa_run *run, fa_mark *mark, fa_error *err)
{
    bool ok = fa_checkpoint_load(&run->slot->state, &run->combiner.aggregate, mark, err);
    fa_combiner_restore_clipped(&run->combiner, mark->clipped);
    return ok;
}

static bool recover_open_round(fa_run *run, fa_error *err)
{
    fa_mark *mark = &run->checkpointed;
    mark->round = run->newest->number + 1;
    return fa_combiner_open(&run->combiner, &run->options.aggregate, &run->slot->state, run->schema,
                            run->newest->number, err) &&
           load_checkpoint(run, mark, err) && restore_ledger(run, mark->round, mark->ledger_bytes, err) &&
           fa_journal_replay(&run->journal, mark, fold_again, run, err);
}

/* An early stop stays in force until the option that caused it is changed. A rollback does not undo it. */
static bool recover_evaluations(fa_run *run, fa_round_rules *rules, fa_error *err)
{
    const fa_run_options *options = &run->options;
    fa_evaluations_init(&run->evaluations,
                        &(fa_evaluations_rules){options->evaluate_every, options->evaluate_timeout,
                                                options->aggregate.clients_per_round, options->keep_best,
                                                options->min_improvement, fa_guards_of(&options->aggregate)});
    const fa_evaluation_log *log = &run->evaluation_log;
    fa_path path = fa_evaluations_path(&run->slot->state);
    /* It is made before any round. */
    if (run->newest->number > run->slot->state.first_version && access(path.text, F_OK) != 0) {
        return fa_fail_errno(err, "cannot open %s", path.text);
    }
    if (!fa_evaluation_log_load(&run->evaluation_log, &run->evaluations, fa_now(), err)) {
        return false;
    }
    run->stopped_early =
        log->last_round > 0 && log->stalled_limit == options->stop_after_stalled &&
        !fa_controls_has_trained_since(run->controller.controls, log->last_round, run->newest->number) &&
        (rules->rounds == 0 || log->last_round <= rules->rounds);
    rules->rounds = run->stopped_early ? log->last_round : rules->rounds;
    return true;
}

static bool begin_collecting(fa_run *run, fa_round_rules rules, fa_error *err)
{
    if (run->options.aggregate.secure.on) {
        run->collection = &fa_secure_collection;
    }
    rules.has_groups = run->collection->has_groups;
    fa_round_init(&run->writable_round, &rules, run->newest->number);
    return !run->collection->load || run->collection->load(run, err);
}

bool fa_recover(fa_run *run, fa_error *err)
{
    if (!fa_fixed_restore(run->slot->state.fixed, &run->options, err)) {
        return false;
    }
    const fa_run_options *options = &run->options;
    run->staging.files_all = fa_rule_of(&options->aggregate)->buffers_updates;
    run->staging.rereads = fa_rereads_updates(&options->aggregate);
    if (!load_newest(run, err) || !fa_controller_load(run, err)) {
        return false;
    }
    fa_round_rules rules = {options->rounds, options->aggregate.clients_per_round,
                            options->aggregate.min_clients, options->round_timeout};
    if (!fa_history_load(&run->history, run->newest, run->schema->count, err) ||
        !recover_evaluations(run, &rules, err)) {
        return false;
    }
    rules.max_staleness = fa_staleness_limit(&options->aggregate);
    rules.oldest_base = fa_max(run->bases.oldest, fa_controls_last_rollback(run->controller.controls));
    rules.spare_names = options->spare_names;
    rules.guards = fa_guards_of(&options->aggregate);
    rules.closes_when_told = run->topology->closes_rounds;
    rules.can_lose = !run->staging.durable || run->topology->has_provisional_receipts;
    run->journal.needs_high_water_mark = !run->topology->checks_journal;
    if (!begin_collecting(run, rules, err) || !fa_privacy_recover(run, err) ||
        !fa_schedule_recover(run, err)) {
        return false;
    }
    if (run->slot->is_stopped) {
        fa_coordinator_step(
            run, (fa_round_event){FA_EVENT_SET_LENGTH, .rounds = run->round.version, .is_over = true}, NULL);
    }
    fa_coordinator_update_evaluations(run);
    if (!restore_closed_rounds(run, err) || !recover_open_round(run, err)) {
        return false;
    }
    fa_timers_recover(run);
    if (!fa_admission_recover(run, err)) {
        return false;
    }
    fa_controller_recover(run);
    if (run->schedule.closed_round == run->round.version + 1) {
        fa_coordinator_step(run, (fa_round_event){FA_EVENT_SET_ENDING, .ending = FA_ENDING_EARLY}, NULL);
    }
    return true;
}
