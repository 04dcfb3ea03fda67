#include "server/daemon/verify.h"

#include "core/checked.h"
#include "server/aggregate/optimizer/optimizer.h"
#include "server/daemon/config/config.h"
#include "server/relay/relay.h"
#include "server/run/run.h"
#include "server/run/slot.h"
#include "server/run/table/catalog.h"
#include "server/store/delta.h"

typedef struct {
    const fa_state *state;
    fa_findings *findings;
    fa_optimizer_state optimizer_state;
} version_check;

static bool check_version(void *context, const char *name, fa_error *err)
{
    const version_check *self = context;
    uint64_t number;
    if (fa_delta_parse_name(name, &number)) {
        self->findings->deltas++;
        return fa_delta_check(self->state, number, err);
    }
    if (!fa_version_parse_name(name, &number)) {
        return true;
    }
    fa_model *model = NULL;
    fa_version *version = fa_version_open(self->state, number, &model, err);
    bool ok = version && fa_version_check(version, self->state, model, err);
    self->findings->versions++;
    fa_version_release(version);
    fa_model_free(model);
    bool has_optimizer_state = self->optimizer_state.optimizer && number > 0;
    return ok && (!has_optimizer_state ||
                  fa_optimizer_state_load(self->state, number, &self->optimizer_state, err));
}

static bool check_history(fa_run *run, fa_findings *findings, fa_error *err)
{
    fa_history_reader history_reader = fa_run_history_reader(run);
    history_reader.per_client = true;
    bool ok = true;
    while (ok && fa_history_reader_has_more(&history_reader)) {
        ok = fa_history_reader_read(&history_reader, err);
        findings->records += history_reader.page_rows;
        fa_history_reader_clear_page(&history_reader);
    }
    return ok;
}

static bool check_catalog(const fa_state *state, fa_error *err)
{
    fa_catalog catalog;
    bool ok = fa_catalog_load(&catalog, state->root.text, err);
    fa_catalog_clear(&catalog);
    return ok &&
           (state->has_run ||
            fa_fail(err, FA_NOT_FOUND, "%s holds no run: it has no run.json%s", state->root.text,
                    fa_catalog_exists(state->root.text) ? "; its later runs are each in runs/NAME" : ""));
}

static bool check_run(fa_run_slot *slot, fa_findings *findings, fa_error *err)
{
    const fa_state *state = &slot->state;
    if (!check_catalog(state, err)) {
        return false;
    }
    fa_topology topology = state->is_relay ? fa_relay_topology() : fa_standalone;
    slot->host->topology = &topology;
    fa_run *run = fa_run_load(slot, err);
    if (!run) {
        return false;
    }
    fa_run_summary progress = fa_run_summarize(run);
    *findings = (fa_findings){.run_id = state->run_id,
                              .newest = progress.version,
                              .open_updates = progress.accepted,
                              .is_relay = state->is_relay,
                              .first_version = state->first_version};
    version_check versions = {
        state, findings,
        fa_optimizer_describe(&fa_run_options_of(run)->aggregate.optimizer, fa_run_schema(run))};
    bool ok = check_history(run, findings, err);
    fa_run_free(run);
    return ok && fa_fs_list(state->models.text, check_version, &versions, err);
}

bool fa_verify(const char *directory, fa_findings *findings, fa_error *err)
{
    fa_config config = {.run = {.state_dir = directory, .memory_budget = FA_MIB, .aggregate.threads = 1}};
    config.run.daemon.syntax = &fa_serve_syntax;
    if (!fa_options_set_defaults(&fa_serve_syntax, &config, err)) {
        return false;
    }
    fa_host host;
    fa_run_slot slot = {0};
    bool ok = fa_host_open(&host, &config.run, &config.meter, false, err) && fa_slot_init(&slot, &host, err);
    config.run.aggregate.optimizer.drops_remainders = slot.state.is_relay; /* only the root has them */
    ok = ok && check_run(&slot, findings, err);
    fa_slot_clear(&slot);
    fa_host_close(&host);
    return ok;
}
