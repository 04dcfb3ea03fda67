/* Reads a stored run into memory: the newest version, the history, recent receipts, then the open round from
 * its checkpoint and journal. Every start goes this way, a new run's too. It writes nothing, so a refusal
 * harms nothing. */
#include <stdlib.h>
#include <string.h>

#include "core/checked.h"
#include "core/names.h"
#include "server/run/parts.h"
#include "server/store/checkpoint.h"
#include "server/store/replay.h"

static fa_schema_rules stored_rules(const fa_host *host)
{
    bool narrow = strcmp(fa_state_fixed(&host->state, "accumulate"), fa_name_dtype(FA_F32)) == 0;
    return (fa_schema_rules){host->factory, narrow ? FA_F32 : FA_F64};
}

static bool note_peaks(const fa_schema *schema, fa_version *version, fa_error *err)
{
    version->notes = calloc(schema->count, sizeof *version->notes);
    if (!version->notes) {
        return fa_fail_memory(err);
    }
    for (size_t i = 0; i < schema->count; i++) {
        const fa_entry *entry = &schema->entries[i];
        if (entry->peak && !entry->frozen) {
            version->notes[i].peak = fa_peak_of(entry->peak, entry->tensor->values, entry->elements);
        }
    }
    return true;
}

static bool load_newest(fa_run *run, fa_error *err)
{
    const fa_state *state = &run->host->state;
    bool found;
    uint64_t number;
    if (!fa_version_find_newest(state, &found, &number, err)) {
        return false;
    }
    if (!found) {
        return fa_fail(err, FA_CORRUPT, "%s holds no version of the model", state->models.text);
    }
    fa_model *model = NULL;
    fa_schema_rules rules = stored_rules(run->host);
    run->newest = fa_version_open(state, number, &model, err);
    run->schema = run->newest ? fa_schema_create(model, &rules, err) : NULL;
    bool ok = run->schema && fa_schema_copy_values(run->schema, model, err);
    fa_model_free(model);
    return ok && fa_version_check(run->newest, state, run->schema->values, run->schema->bytes, err) &&
           note_peaks(run->schema, run->newest, err);
}

static bool recall(void *context, const fa_ledger_entry *entry, fa_error *err)
{
    fa_run *run = context;
    return fa_round_recall(&run->round, &entry->claim, entry->position, entry->elapsed, err);
}

static bool recall_ledger(fa_run *run, uint64_t round, uint64_t bytes, fa_error *err)
{
    fa_path path = fa_ledger_path(&run->host->state, round);
    return fa_ledger_read(&path, run->host->state.salt, round, bytes, recall, run, err);
}

static bool recall_closed_rounds(fa_run *run, fa_error *err)
{
    uint64_t newest = run->newest->number;
    for (uint64_t round = newest - fa_min(newest, FA_REMEMBERED_ROUNDS) + 1; round <= newest; round++) {
        const Fedagg__Store__Round *record = fa_history_round(&run->history, round);
        if (record && !recall_ledger(run, round, record->ledger_bytes, err)) {
            return false;
        }
    }
    return true;
}

static bool fold_again(void *context, const Fedagg__Store__Update *stored, const fa_ledger_entry *entry,
                       fa_error *err)
{
    fa_run *run = context;
    fa_update *update = fa_update_read(stored, entry, run->schema, &run->staging, err);
    if (!update) {
        return false;
    }
    bool folded = fa_engine_fold(run->engine, &update, 1, err);
    fa_payload_file file = fa_update_release(update);
    return folded && fa_journal_keep(&run->journal, file, err) && recall(run, entry, err);
}

static bool recover_open_round(fa_run *run, fa_error *err)
{
    fa_mark *mark = &run->checkpointed;
    mark->round = run->newest->number + 1;
    if (!fa_aggregate_init(&run->aggregate, run->schema, err)) {
        return false;
    }
    run->engine = fa_engine_create(&run->aggregate, run->host->config->threads, err);
    return run->engine && fa_checkpoint_load(&run->host->state, &run->aggregate, mark, err) &&
           recall_ledger(run, mark->round, mark->ledger_bytes, err) &&
           fa_journal_replay(&run->journal, mark, fold_again, run, err);
}

bool fa_recover(fa_run *run, fa_error *err)
{
    if (!load_newest(run, err) || !fa_history_load(&run->history, run->newest, run->schema->count, err)) {
        return false;
    }
    const fa_config *config = run->host->config;
    fa_round_rules rules = {config->rounds, config->clients_per_round, config->min_clients,
                            config->round_timeout};
    fa_round_init(&run->round, &rules, run->newest->number);
    return recall_closed_rounds(run, err) && recover_open_round(run, err);
}
