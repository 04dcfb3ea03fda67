/* A version's files wait in STATE/offer until etcd says that it is published, so STATE/models never shows one
 * that might not be. Each is known by its digest, wherever it came from. */
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "core/checked.h"
#include "server/cluster/internal.h"
#include "server/run/internal.h"

/* ---- The ledger, which is the same bytes on every replica */

typedef struct {
    fa_records records;
    uint64_t position;
} ledger;

static bool enter(void *context, const Fedagg__Cluster__Claim *claim, const fa_ledger_entry *read,
                  fa_error *err)
{
    (void)read;
    ledger *writing = context;
    Fedagg__Store__Entry entry = *claim->entry;
    entry.position = ++writing->position;
    return fa_records_append_message(&writing->records, &entry.base, err);
}

bool fa_files_write_ledger(const fa_cluster *self, uint64_t *size, fa_error *err)
{
    fa_state offer = fa_offer_state(&self->host->state);
    fa_temp_file draft;
    if (!fa_temp_file_begin(&draft, fa_ledger_path(&offer, self->view.round->newest->number + 1).text, err)) {
        return false;
    }
    ledger writing = {FA_RECORDS_CLOSED};
    bool ok = fa_records_open(&writing.records, &draft.draft_path, offer.salt, 0, err) &&
              (self->view.round->rollback || fa_claims_visit(self, enter, &writing, err)) &&
              fa_records_flush(&writing.records, err);
    *size = writing.records.size;
    fa_records_close(&writing.records);
    return fa_temp_file_end(&draft, ok, err);
}

/* ---- Fetching */

static bool gather(fa_cluster *self, Fedagg__Cluster__FileRequest__Kind kind, uint64_t number,
                   ProtobufCBinaryData wanted, fa_path path, fa_error *err)
{
    const fa_view *view = &self->view;
    fa_digest digest = fa_digest_from_bytes(wanted);
    fa_digest found;
    fa_error why = {FA_UNAVAILABLE, "no other replica that has it is a member"};
    fa_error absent;
    if (wanted.len == 0 || (fa_file_digest(path.text, &found, &absent) && fa_digest_equal(found, digest))) {
        return true;
    }
    bool is_published = number <= view->round->newest->number;
    for (size_t i = 0; i < view->replica_count; i++, self->source++) {
        const fa_replica *other = &view->replicas[self->source % view->replica_count];
        fa_contact contact;
        if ((is_published || other->hold > 0) && !fa_membership_is_self(self, other->id.text) &&
            fa_peer_fetch_file(fa_contact_make(&contact, self, other, false), kind, number, digest, path.text,
                               &why)) {
            return true;
        }
    }
    return fa_fail(err, FA_UNAVAILABLE, "cannot fetch %s: %s", strrchr(path.text, '/') + 1, why.message);
}

bool fa_files_gather_ledger(fa_cluster *self, const Fedagg__Cluster__Version *version, fa_error *err)
{
    fa_state offer = fa_offer_state(&self->host->state);
    return gather(self, FEDAGG__CLUSTER__FILE_REQUEST__KIND__LEDGER, version->number, version->ledger_file,
                  fa_ledger_path(&offer, version->number), err);
}

bool fa_files_gather_model(fa_cluster *self, const Fedagg__Cluster__Version *version, fa_error *err)
{
    const fa_state *state = &self->host->state;
    fa_state offer = fa_offer_state(state);
    uint64_t number = version->number;
    return gather(self, FEDAGG__CLUSTER__FILE_REQUEST__KIND__MODEL, number, version->model_file,
                  fa_model_path(&offer, number), err) &&
           gather(self, FEDAGG__CLUSTER__FILE_REQUEST__KIND__OPTIMIZER, number, version->optimizer_file,
                  fa_optimizer_state_path(state, number), err);
}

/* ---- Older versions */

static bool is_kept(const fa_cluster *self, uint64_t number)
{
    return access(fa_model_path(&self->host->state, number).text, F_OK) == 0;
}

/* The optimiser's state comes first, since a version must never be without it. */
bool fa_files_gather_kept(fa_cluster *self, uint64_t number, fa_error *err)
{
    if (is_kept(self, number)) {
        return true;
    }
    const fa_state *state = &self->host->state;
    Fedagg__Cluster__Version *version = fa_cluster_read(self, fa_key_numbered(FA_KEY_VERSIONS, number).text,
                                                        &fedagg__cluster__version__descriptor, err);
    bool ok = version &&
              gather(self, FEDAGG__CLUSTER__FILE_REQUEST__KIND__OPTIMIZER, number, version->optimizer_file,
                     fa_optimizer_state_path(state, number), err) &&
              gather(self, FEDAGG__CLUSTER__FILE_REQUEST__KIND__MODEL, number, version->model_file,
                     fa_model_path(state, number), err);
    fedagg__cluster__version__free_unpacked(version, NULL);
    return ok;
}

/* The newest that is wanted and has not been looked at. */
static bool next_to_backfill(const fa_cluster *self, uint64_t *number)
{
    const fa_evaluations *evaluations = &self->run->evaluations;
    uint64_t keep = self->host->config->keep_versions;
    if (self->backfilled_to > 0 &&
        (keep == 0 || self->backfilled_to + keep > self->run->newest->number + 1)) {
        *number = self->backfilled_to - 1;
        return true;
    }
    *number = evaluations->best_version;
    return evaluations->has_best && evaluations->best_version < self->backfilled_to;
}

void fa_files_backfill(fa_cluster *self)
{
    uint64_t number;
    while (!self->has_acted && !self->view.round->sealed && self->view.replica_count > 1 &&
           next_to_backfill(self, &number)) {
        fa_error err;
        self->backfilled_to = number;
        if (!fa_files_gather_kept(self, number, &err)) {
            fa_log_limited(FA_LOG_INFO, "this replica goes without version %" PRIu64 ": %s", number,
                           err.message);
            return;
        }
    }
}

/* ---- Installing */

/* Frozen tensors are the same in every version, and other threads read them. */
static bool read_values(const fa_cluster *self, uint64_t number, fa_error *err)
{
    const fa_schema *schema = self->run->schema;
    fa_model *model = NULL;
    fa_version *version = fa_version_open(&self->host->state, number, &model, err);
    bool ok = version && fa_schema_replace_values(schema, model, err);
    fa_version_release(version);
    fa_model_free(model);
    return ok;
}

bool fa_files_restore_model(fa_cluster *self, fa_error *err)
{
    const Fedagg__Cluster__Version *newest = self->view.round->newest;
    if (!fa_digest_equal(self->in_model, fa_version_identity(newest)) &&
        !read_values(self, newest->number, err)) {
        return false;
    }
    self->in_model = fa_version_identity(newest);
    return true;
}

static bool append(void *draft, const void *data, size_t size, fa_error *err)
{
    return fa_temp_file_append(draft, data, size, err);
}

bool fa_files_copy_ledger(const fa_state *state, uint64_t number, fa_error *err)
{
    fa_state offer = fa_offer_state(state);
    fa_path source = fa_ledger_path(&offer, number);
    fa_temp_file draft;
    if (!fa_temp_file_begin(&draft, source.text, err)) { /* where a start sweeps up drafts */
        return false;
    }
    draft.path = fa_ledger_path(state, number);
    return fa_temp_file_end(&draft, fa_fs_scan(source.text, append, &draft, err), err);
}

/* In the order of a single daemon's publication: the version's rename comes last. */
static bool move_in(fa_run *run, uint64_t number, const Fedagg__Store__Event *event, fa_error *err)
{
    const fa_state *state = &run->host->state;
    fa_state offer = fa_offer_state(state);
    bool ok = fa_files_copy_ledger(state, number, err) && fa_history_append(&run->history, event, err) &&
              fa_fs_move(fa_model_path(&offer, number).text, fa_model_path(state, number).text, err) &&
              fa_fs_sync_directory(state->models.text, err);
    if (ok) {
        unlink(fa_ledger_path(&offer, number).text);
    }
    return ok;
}

static bool take_notes(const fa_run *run, fa_version *version, ProtobufCBinaryData changed, fa_error *err)
{
    if (!fa_base_note_peaks(version, run->schema, run->schema->values, err)) {
        return false;
    }
    for (size_t i = 0; i < run->schema->count; i++) {
        bool has_changed = i / 8 >= changed.len || changed.data[i / 8] >> i % 8 & 1;
        version->notes[i].changed_in = has_changed ? version->number : run->newest->notes[i].changed_in;
    }
    return true;
}

bool fa_files_install(fa_cluster *self, fa_error *err)
{
    fa_run *run = self->run;
    const Fedagg__Cluster__Version *published = self->view.round->newest;
    Fedagg__Store__Event event = FEDAGG__STORE__EVENT__INIT;
    event.event_case = FEDAGG__STORE__EVENT__EVENT_ROUND;
    event.round = published->record;
    bool ok = move_in(run, published->number, &event, err) && fa_files_restore_model(self, err);
    fa_version *version =
        ok ? fa_version_reopen(&self->host->state, run->schema, published->number, err) : NULL;
    Fedagg__Store__Event *record = version && take_notes(run, version, published->record->changed, err)
                                       ? fa_record_copy(&event.base, err)
                                       : NULL;
    if (!record) {
        fa_version_release(version);
        return fa_fail_within(err, "cannot install version %" PRIu64, published->number);
    }
    fa_publish_conclude(run, version, record);
    return true;
}
