#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "server/cluster/internal.h"
#include "server/store/delta.h"
#include "server/store/optimizer_state.h"

/* ---- The ledger, which is the same bytes on every replica */

typedef struct {
    fa_records records;
    uint64_t position;
} ledger_writer;

static bool append_entry(void *context, const Fedagg__Cluster__Claim *claim, const fa_ledger_entry *read,
                         fa_error *err)
{
    (void)read;
    ledger_writer *writer = context;
    Fedagg__Store__Entry entry = *claim->entry;
    entry.position = ++writer->position;
    return fa_records_append_message(&writer->records, &entry.base, err);
}

bool fa_files_write_ledger(const fa_cluster *self, uint64_t *size, fa_error *err)
{
    fa_state offer = fa_offer_state(&self->slot->state);
    fa_temp_file file;
    if (!fa_temp_file_begin(&file, fa_ledger_path(&offer, self->view.round->newest->number + 1).text, err)) {
        return false;
    }
    ledger_writer writer = {FA_RECORDS_CLOSED};
    bool ok = fa_records_open(&writer.records, &file.temp_path, offer.salt, 0, err) &&
              (self->view.round->rollback || fa_claims_visit(self, append_entry, &writer, err)) &&
              fa_records_flush(&writer.records, err);
    *size = writer.records.size;
    fa_records_close(&writer.records);
    return fa_temp_file_end(&file, ok, err);
}

/* ---- Fetching */

static bool fetch(fa_cluster *self, Fedagg__Cluster__FileRequest__Kind kind, uint64_t number,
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
        fa_member_call call;
        if ((is_published || other->staged_at > 0) && !fa_membership_is_self(self, other->id.text) &&
            fa_peer_fetch_file(fa_membership_call(&call, self, other, false), kind, number, digest, path.text,
                               &why)) {
            return true;
        }
    }
    return fa_fail(err, FA_UNAVAILABLE, "cannot fetch %s: %s", strrchr(path.text, '/') + 1, why.message);
}

bool fa_files_fetch_ledger(fa_cluster *self, const Fedagg__Cluster__Version *version, fa_error *err)
{
    fa_state offer = fa_offer_state(&self->slot->state);
    return fetch(self, FEDAGG__CLUSTER__FILE_REQUEST__KIND__LEDGER, version->number, version->ledger_file,
                 fa_ledger_path(&offer, version->number), err);
}

/* A replica can do without a delta, but must not keep one from a proposal that was withdrawn. */
static void fetch_delta(fa_cluster *self, const Fedagg__Cluster__Version *version)
{
    fa_path path = fa_delta_path(&self->slot->state, version->number);
    fa_error err;
    if (version->delta_file.len == 0) {
        unlink(path.text);
    } else if (!fetch(self, FEDAGG__CLUSTER__FILE_REQUEST__KIND__DELTA, version->number, version->delta_file,
                      path, &err)) {
        unlink(path.text);
        fa_log_limited(FA_LOG_WARNING, "this replica serves version %" PRIu64 " only whole: %s",
                       version->number, err.message);
    }
}

bool fa_files_fetch_model(fa_cluster *self, const Fedagg__Cluster__Version *version, fa_error *err)
{
    const fa_state *state = &self->slot->state;
    fa_state offer = fa_offer_state(state);
    uint64_t number = version->number;
    bool ok = fetch(self, FEDAGG__CLUSTER__FILE_REQUEST__KIND__MODEL, number, version->model_file,
                    fa_model_path(&offer, number), err) &&
              fetch(self, FEDAGG__CLUSTER__FILE_REQUEST__KIND__OPTIMIZER, number, version->optimizer_file,
                    fa_optimizer_state_path(state, number), err);
    if (ok) {
        fetch_delta(self, version);
    }
    return ok;
}

/* ---- Older versions */

/* The optimiser's state comes first, since a version must never be without it. */
bool fa_files_fetch_kept(fa_cluster *self, uint64_t number, fa_error *err)
{
    const fa_state *state = &self->slot->state;
    if (access(fa_model_path(state, number).text, F_OK) == 0) {
        return true;
    }
    Fedagg__Cluster__Version *version = fa_cluster_read(self, fa_key_numbered(FA_KEY_VERSIONS, number).text,
                                                        &fedagg__cluster__version__descriptor, err);
    bool ok = version &&
              fetch(self, FEDAGG__CLUSTER__FILE_REQUEST__KIND__OPTIMIZER, number, version->optimizer_file,
                    fa_optimizer_state_path(state, number), err) &&
              fetch(self, FEDAGG__CLUSTER__FILE_REQUEST__KIND__MODEL, number, version->model_file,
                    fa_model_path(state, number), err);
    if (ok) {
        fetch_delta(self, version);
    }
    fedagg__cluster__version__free_unpacked(version, NULL);
    return ok;
}

/* Finds the newest version that this replica should keep, and has not looked for yet. */
static bool next_to_backfill(const fa_cluster *self, uint64_t *number)
{
    fa_run_summary run = fa_run_summarize(self->run);
    uint64_t keep = self->slot->config->keep_versions;
    bool is_recent = self->backfilled_to > 0 && (keep == 0 || self->backfilled_to + keep > run.version + 1);
    *number = is_recent ? self->backfilled_to - 1 : run.best_version;
    return *number < self->backfilled_to;
}

void fa_files_backfill(fa_cluster *self)
{
    uint64_t number;
    while (!self->has_acted && !self->view.round->sealed && self->view.replica_count > 1 &&
           next_to_backfill(self, &number)) {
        fa_error err;
        self->backfilled_to = number;
        if (!fa_files_fetch_kept(self, number, &err)) {
            fa_log_limited(FA_LOG_INFO, "this replica goes without version %" PRIu64 ": %s", number,
                           err.message);
            return;
        }
    }
}
