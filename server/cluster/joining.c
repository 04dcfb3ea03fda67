/* A state directory gets the cluster's run by creating it, or by copying it. A replica that has missed
 * versions copies too, so there is only one way to catch up. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/files/hf/files.h"
#include "server/cluster/internal.h"

/* `found` is false if the directory has no version. */
static bool find_newest(const fa_state *state, bool *found, uint64_t *number, fa_error *err)
{
    *found = false;
    return !state->has_run || fa_version_find_newest(state, found, number, err);
}

/* ---- Creating the run */

/* Proposes the directory's run as the cluster's. */
static bool propose(fa_cluster *self, bool *has_won, fa_error *err)
{
    const fa_state *state = &self->slot->state;
    fa_model *model = NULL;
    fa_version *opened = fa_version_open(state, 0, &model, err);
    fa_digest values = opened ? opened->digest : (fa_digest){0};
    fa_digest file;
    bool ok = opened && fa_file_digest(fa_model_path(state, 0).text, &file, err);
    fa_version_release(opened);
    fa_model_free(model);

    char secret[sizeof self->export.secret];
    snprintf(secret, sizeof secret, "%s%s", fa_digest_hex(fa_digest_random()).text,
             fa_digest_hex(fa_digest_random()).text);
    Fedagg__Cluster__Run run = FEDAGG__CLUSTER__RUN__INIT;
    run.secret = secret;
    run.manifest = ok ? fa_state_export_run(state, err) : NULL;
    Fedagg__Cluster__Version version = FEDAGG__CLUSTER__VERSION__INIT;
    version.digest = fa_digest_as_bytes(&values);
    version.model_file = fa_digest_as_bytes(&file);
    fa_option_change options;
    ok = fa_option_change_make(self, &options, err) && run.manifest;
    run.format = options.format;
    run.founder = self->replica_id.id.text;
    run.given = &options.given;
    Fedagg__Cluster__Round round = FEDAGG__CLUSTER__ROUND__INIT;
    round.newest = &version;
    round.rules = &options.rules;

    fa_write write;
    fa_write_begin(&write);
    fa_write_require(&write, FA_KEY_RUN, 0);
    fa_write_require(&write, self->member_key.text, self->member_revision);
    fa_write_put(&write, FA_KEY_RUN, &run.base);
    fa_write_put(&write, FA_KEY_ROUND, &round.base);
    fa_write_put(&write, fa_key_numbered(FA_KEY_VERSIONS, 0).text, &version.base);
    ok = ok && fa_write_commit(self, &write, err);
    fa_option_change_clear(&options);
    free(run.manifest);
    *has_won = self->shared.has_proposed = write.revision > 0;
    return ok;
}

/* The client's call is still open, so the run is loaded with no unloading first. */
static bool create_for_client(fa_cluster *self, fa_model_request *request, fa_error *err)
{
    bool begun;
    bool has_won = false;
    if (!fa_run_prepare(self->slot, request->model, &begun, err)) {
        fa_model_request_answer(&self->first_models, request, err);
        return true;
    }
    bool ok = propose(self, &has_won, err) &&
              (!has_won || (fa_view_refresh(&self->view, self->mirror, err) && fa_shared_refresh(self, err) &&
                            fa_replica_id_note_joined(&self->replica_id, &self->slot->state, err) &&
                            fa_loading_load(self, err)));
    fa_model_request_answer(
        &self->first_models, request,
        ok && has_won ? NULL : &(fa_error){FA_BUSY, "the cluster is getting its model; try again shortly"});
    return ok;
}

static bool begin_from_option(fa_cluster *self, fa_error *err)
{
    fa_model *model = fa_model_load_with_files(self->slot->config->model, err);
    bool begun;
    bool ok = model && fa_run_prepare(self->slot, model, &begun, err);
    fa_model_free(model);
    return ok || fa_cluster_worker_give_up(self, err);
}

bool fa_join_create_run(fa_cluster *self, fa_error *err)
{
    if (self->replica_id.has_joined) {
        fa_fail(err, FA_CORRUPT,
                "etcd has no run under --cluster-name %s, but %s holds a cluster's; check --cluster and "
                "--cluster-name",
                self->options->name, self->slot->state.root.text);
        return fa_cluster_worker_give_up(self, err);
    }
    bool has_candidate;
    uint64_t number;
    if (!fa_shared_check_first(self, err) || !find_newest(&self->slot->state, &has_candidate, &number, err)) {
        return false;
    }
    if (has_candidate || self->slot->config->model) {
        bool has_won;
        return (has_candidate || begin_from_option(self, err)) && propose(self, &has_won, err);
    }
    fa_cluster_worker_set_trouble(self, NULL);
    fa_slot_reopen(self->slot);
    fa_model_request *request = fa_queue_take(&self->first_models);
    return !request || create_for_client(self, request, err);
}

/* ---- Copying */

static bool is_clusters_run(const fa_cluster *self)
{
    json_t *manifest = json_loads(self->view.run->manifest, 0, NULL);
    const char *id = json_string_value(json_object_get(manifest, "run"));
    bool is_same = id && self->slot->state.has_run && strcmp(id, self->slot->state.run_id.text) == 0;
    json_decref(manifest);
    return is_same;
}

static bool enter_run(fa_cluster *self, fa_error *err)
{
    fa_state *state = &self->slot->state;
    if (is_clusters_run(self)) {
        return fa_replica_id_note_joined(&self->replica_id, state, err);
    }
    if (self->replica_id.has_joined) {
        fa_fail(err, FA_WRONG_RUN,
                "%s holds run %s, which is not the run of cluster '%s'; use another --state-dir or "
                "--cluster-name",
                state->root.text, state->run_id.text, self->options->name);
        return fa_cluster_worker_give_up(self, err);
    }
    if (!fa_loading_unload(self, err)) {
        return false;
    }
    return ((!state->has_run || fa_state_forget_run(state, err)) &&
            fa_state_import_run(state, self->view.run->manifest, err) &&
            fa_replica_id_note_joined(&self->replica_id, state, err)) ||
           fa_cluster_worker_give_up(self, err);
}

typedef struct {
    fa_cluster *cluster;
    uint64_t first, last; /* of the versions that are missing */
    uint64_t next;
    fa_records history;
} copying;

static bool copy_round(void *context, const fa_etcd_item *item, fa_error *err)
{
    copying *copy = context;
    if (copy->next > copy->last) {
        return true;
    }
    Fedagg__Cluster__Version *version = fa_item_unpack(item, &fedagg__cluster__version__descriptor, err);
    bool ok =
        version && ((fa_version_is_sound(version) && version->number == copy->next++) ||
                    fa_fail(err, FA_CORRUPT, "etcd has no sound record of version %" PRIu64, copy->next));
    if (ok && version->number > 0) {
        Fedagg__Store__Event event = FEDAGG__STORE__EVENT__INIT;
        event.event_case = FEDAGG__STORE__EVENT__EVENT_ROUND;
        event.round = version->record;
        ok = fa_records_append_message(&copy->history, &event.base, err) &&
             (version->number < copy->first || fa_files_fetch_ledger(copy->cluster, version, err));
    }
    fedagg__cluster__version__free_unpacked(version, NULL);
    return ok;
}

/* The history is written afresh from etcd, which has each round's record. */
static bool fetch(copying *copy, fa_error *err)
{
    fa_cluster *self = copy->cluster;
    fa_state offer = fa_offer_state(&self->slot->state);
    fa_path path = fa_history_path(&offer);
    bool ok = fa_records_open(&copy->history, &path, offer.salt, 0, err) &&
              fa_etcd_list(self->etcd, FA_KEY_VERSIONS, copy_round, copy, err) &&
              (copy->next > copy->last ||
               fa_fail(err, FA_CORRUPT, "etcd has no record of version %" PRIu64, copy->next)) &&
              fa_records_commit(&copy->history, err) && fa_records_sync(&copy->history, err);
    fa_records_close(&copy->history);
    return ok && fa_files_fetch_model(self, self->view.round->newest, err);
}

/* The version comes last, so after a crash the directory is still behind, and is brought up to date again. */
static bool move_in(const copying *copy, fa_error *err)
{
    const fa_state *state = &copy->cluster->slot->state;
    fa_state offer = fa_offer_state(state);
    for (uint64_t round = copy->first; round < copy->last; round++) {
        if (!fa_fs_move(fa_ledger_path(&offer, round).text, fa_ledger_path(state, round).text, err) &&
            err->code != FA_NOT_FOUND) {
            return false;
        }
    }
    int evaluations = fa_fs_open(fa_evaluations_path(state).text, O_WRONLY | O_CREAT, err);
    fa_fs_close(evaluations);
    return evaluations >= 0 && (copy->last == 0 || fa_ledger_copy(&offer, state, copy->last, err)) &&
           fa_fs_move(fa_history_path(&offer).text, fa_history_path(state).text, err) &&
           fa_fs_sync_directory(state->rounds.text, err) &&
           fa_fs_move(fa_model_path(&offer, copy->last).text, fa_model_path(state, copy->last).text, err) &&
           fa_fs_sync_directory(state->models.text, err);
}

static bool is_any(const void *unused, const char *name)
{
    (void)unused;
    return *name != '.';
}

static bool copy_versions(fa_cluster *self, uint64_t first, fa_error *err)
{
    copying copy = {self, first, self->view.round->newest->number, .history = FA_RECORDS_CLOSED};
    self->has_acted = true;
    self->staged = (fa_digest){0};
    if (!fetch(&copy, err) || !fa_loading_unload(self, err) || !move_in(&copy, err)) {
        return false;
    }
    fa_state offer = fa_offer_state(&self->slot->state);
    fa_sweep(&offer.models, is_any, NULL);
    fa_log(FA_LOG_INFO, "copied version %" PRIu64 " from another replica", copy.last);
    return true;
}

bool fa_join_catch_up(fa_cluster *self, fa_error *err)
{
    const fa_state *state = &self->slot->state;
    uint64_t wanted = self->view.round->newest->number;
    bool found;
    uint64_t local = 0;
    if (!enter_run(self, err) || !find_newest(state, &found, &local, err)) {
        return false;
    }
    if (found && local > wanted) {
        fa_fail(err, FA_CORRUPT,
                "%s has version %" PRIu64 ", but etcd knows of none after %" PRIu64
                "; has etcd been restored from a backup?",
                state->root.text, local, wanted);
        return fa_cluster_worker_give_up(self, err);
    }
    if (found && local == wanted) {
        return fa_loading_unload(self, err) && fa_loading_load(self, err);
    }
    return copy_versions(self, found ? local + 1 : 0, err);
}
