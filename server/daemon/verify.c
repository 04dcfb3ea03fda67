#include "server/daemon/verify.h"

#include "core/checked.h"
#include "server/aggregate/optimizer/optimizer.h"
#include "server/run/run.h"
#include "server/run/table/catalog.h"

typedef struct {
    const fa_state *state;
    fa_findings *findings;
    fa_moments moments;
} checking;

static bool check_version(void *context, const char *name, fa_error *err)
{
    const checking *self = context;
    uint64_t number;
    if (!fa_version_parse_name(name, &number)) {
        return true;
    }
    fa_model *model = NULL;
    fa_version *version = fa_version_open(self->state, number, &model, err);
    bool ok = version && fa_version_check(version, self->state, model, err);
    self->findings->versions++;
    fa_version_release(version);
    fa_model_free(model);
    bool has_moments = self->moments.optimizer && number > 0;
    return ok && (!has_moments || fa_moments_load(self->state, number, &self->moments, err));
}

static bool check_history(fa_run *run, fa_findings *findings, fa_error *err)
{
    fa_chronicle chronicle = fa_run_chronicle(run);
    chronicle.per_client = true;
    bool ok = true;
    while (ok && fa_chronicle_has_more(&chronicle)) {
        ok = fa_chronicle_read(&chronicle, err);
        findings->records += chronicle.page_rows;
        fa_chronicle_clear_page(&chronicle);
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

static bool check_run(fa_host *host, fa_findings *findings, fa_error *err)
{
    const fa_state *state = &host->state;
    if (!check_catalog(state, err)) {
        return false;
    }
    fa_run *run = fa_run_load(host, err);
    if (!run) {
        return false;
    }
    fa_progress progress = fa_run_progress(run);
    *findings = (fa_findings){.run_id = state->run_id,
                              .newest = progress.version,
                              .open_updates = progress.accepted,
                              .is_relay = state->is_relay,
                              .first_version = state->first_version};
    checking versions = {state, findings, fa_stepper_describe(fa_run_config(run), fa_run_schema(run))};
    bool ok = check_history(run, findings, err);
    fa_run_free(run);
    return ok && fa_fs_list(state->models.text, check_version, &versions, err);
}

bool fa_verify(const char *directory, fa_findings *findings, fa_error *err)
{
    fa_config config = {.state_dir = directory, .memory_budget = FA_MIB, .threads = 1};
    if (!fa_options_set_defaults(&fa_serve_syntax, &config, err)) {
        return false;
    }
    fa_host host;
    bool ok = fa_host_open(&host, &config, false, err) && check_run(&host, findings, err);
    fa_host_close(&host);
    return ok;
}
