/* A replica's group commit: into the journal first, and then into etcd. So a claim always has its update on
 * disk, and the journal is the replica's claims and at most one group more, which a start trims off. */
#include <stdlib.h>
#include <string.h>

#include "server/cluster/internal.h"

enum {
    MOST_CLAIMS = FA_ETCD_MAX_STEPS - 8,
    MOST_METRICS = 3000, /* which keeps a transaction to about half a megabyte */
};

typedef struct {
    fa_stored_entry entry;
    Fedagg__Cluster__Claim message;
} claim_record;

typedef struct {
    fa_update_queue queue;
    fa_staged_update *updates[MOST_CLAIMS];
    size_t count;
    claim_record *records; /* one for each update */
} group;

static int by_name(const void *left, const void *right)
{
    return strcmp((*(fa_staged_update *const *)left)->meta.client,
                  (*(fa_staged_update *const *)right)->meta.client);
}

/* Takes a group, in the order in which every replica will count it. */
static void take(fa_cluster *self, group *taken)
{
    *taken = (group){STAILQ_HEAD_INITIALIZER(taken->queue)};
    fa_monitor_enter(&self->worker.monitor);
    for (size_t metrics = 0;
         self->submitted.length > 0 && taken->count < MOST_CLAIMS && metrics <= MOST_METRICS;) {
        fa_staged_update *update = taken->updates[taken->count++] = fa_queue_take_locked(&self->submitted);
        metrics += update->meta.metric_count;
    }
    fa_monitor_leave(&self->worker.monitor);
    qsort(taken->updates, taken->count, sizeof(fa_staged_update *), by_name);
    for (size_t i = 0; i < taken->count; i++) {
        STAILQ_INSERT_TAIL(&taken->queue, taken->updates[i], link);
    }
}

void fa_commit_return_submitted(fa_cluster *self)
{
    fa_update_queue returned = STAILQ_HEAD_INITIALIZER(returned);
    FA_QUEUE_MOVE_ALL(&self->submitted, &returned)
    fa_run_settle_updates(self->run, &returned, &(fa_error){FA_OK});
}

/* Whether the view's round is the one that the run has been counting. */
static bool is_same_round(const fa_cluster *self)
{
    const Fedagg__Cluster__Round *round = self->view.round;
    return round && round->newest->number == self->version &&
           fa_view_reopenings(&self->view) == self->reopenings;
}

/* Returns whether the round can take the whole group, and how many places it would then have left. */
static bool is_eligible(const fa_cluster *self, const group *taken, uint64_t *spare)
{
    return self->view.round_revision == self->followed_revision && !self->view.round->sealed &&
           !self->is_draining && fa_run_can_take_updates(self->run, &taken->queue, spare);
}

/* ---- The transaction */

static const ProtobufCMessage *describe(fa_cluster *self, const fa_staged_update *update,
                                        claim_record *described)
{
    fa_entry_describe(&update->meta, update->elapsed, &described->entry);
    fedagg__cluster__claim__init(&described->message);
    described->message.entry = &described->entry.message;
    described->message.replica = self->replica_id.id.text;
    described->message.address = self->address;
    described->message.generation = self->generation;
    return &described->message.base;
}

/* The round must not overflow, yet replicas should not take turns. Each transaction that this one has not
 * seen adds at most MOST_CLAIMS, so it can let as many go first as the spare places would hold. */
static bool claim(fa_cluster *self, const group *taken, uint64_t spare, int64_t *revision, fa_error *err)
{
    const fa_view *view = &self->view;
    fa_write write;
    fa_write_begin(&write);
    fa_write_require(&write, self->member_key.text, self->member_revision);
    fa_write_require(&write, FA_KEY_ROUND, view->round_revision);
    fa_write_require_count(&write, FA_KEY_TALLY, view->tally_version + (int64_t)(spare / MOST_CLAIMS));
    /* Each of these clients has a place in the view, and must not have lost it since. */
    fa_write_require(&write, FA_KEY_VACANCIES, fa_cluster_revision_of(self, FA_KEY_VACANCIES));
    fa_write_put(&write, FA_KEY_TALLY, NULL);
    for (size_t i = 0; i < taken->count; i++) {
        fa_key key = fa_key_in(FA_KEY_CLAIMS, taken->updates[i]->meta.client);
        const fa_etcd_item *discarded = fa_mirror_find(self->mirror, key.text);
        fa_write_require(&write, key.text, discarded ? discarded->modified : 0);
        fa_write_put(&write, key.text, describe(self, taken->updates[i], &taken->records[i]));
    }
    bool ok = fa_write_commit(self, &write, err);
    *revision = write.revision;
    return ok;
}

/* After a transaction that got no answer: fences it, and looks whether it had taken effect. */
static bool find_out(fa_cluster *self, const fa_update_meta *first, int64_t *revision, fa_error *err)
{
    int64_t seen = self->view.revision;
    if (self->stopping || !fa_membership_renew(self, err) ||
        !fa_view_refresh(&self->view, self->mirror, err)) {
        return false;
    }
    if (!is_same_round(self)) {
        return fa_fail(err, FA_UNAVAILABLE, "the round moved on while etcd did not answer");
    }
    const fa_etcd_item *item = fa_mirror_find(self->mirror, fa_key_in(FA_KEY_CLAIMS, first->client).text);
    bool is_new = item && item->modified > seen;
    Fedagg__Cluster__Claim *made =
        is_new ? fa_item_unpack(item, &fedagg__cluster__claim__descriptor, err) : NULL;
    *revision = made && fa_membership_is_self(self, made->replica) ? item->modified : 0;
    fedagg__cluster__claim__free_unpacked(made, NULL);
    return made || !is_new;
}

/* Tries for as long as only other claims get in the way. Returns false if the outcome is unknown. */
static bool claim_if_eligible(fa_cluster *self, const group *taken, int64_t *revision, fa_error *refusal,
                              fa_error *err)
{
    uint64_t spare;
    *revision = 0;
    while (*revision == 0 && refusal->code == FA_OK && !self->stopping && is_eligible(self, taken, &spare) &&
           fa_view_replica(&self->view, self->replica_id.id.text)) {
        if (!claim(self, taken, spare, revision, err)) {
            if (err->code != FA_UNAVAILABLE && err->code != FA_TIMEOUT) { /* it would only fail again */
                fa_fail(refusal, FA_UNAVAILABLE, "the update could not be counted: %s", err->message);
            }
            if (!find_out(self, &taken->updates[0]->meta, revision, err)) {
                return false;
            }
        }
        if (!fa_view_refresh(&self->view, self->mirror, err) ||
            (is_same_round(self) &&
             !fa_claims_count(self, *revision > 0 ? *revision : self->view.revision + 1, err))) {
            return false;
        }
    }
    return true;
}

/* ---- The commit */

static bool commit(fa_cluster *self, group *taken, fa_error *err)
{
    fa_run *run = self->run;
    int64_t revision;
    fa_error refusal = {FA_OK}; /* with this code, they are submitted again */
    if (!claim_if_eligible(self, taken, &revision, &refusal, err)) {
        self->is_stale = true;
        fa_run_abandon_updates(run, &taken->queue);
        fa_error why = *err;
        fa_fail(&why, FA_UNAVAILABLE, "the update may not have been counted, so send it again: %s",
                err->message);
        fa_run_settle_updates(run, &taken->queue, &why);
        return false;
    }
    if (revision > 0) {
        fa_claims_share(self, self->replica_id.id.text, self->address, err)->updates += taken->count;
        self->counted_to = revision;
        fa_run_settle_updates(run, &taken->queue, NULL);
    } else if (fa_run_retract_updates(run, &taken->queue)) {
        if (refusal.code != FA_OK) {
            fa_log_limited(FA_LOG_WARNING, "%s", refusal.message);
        }
        fa_run_settle_updates(run, &taken->queue, &refusal);
    } else {
        self->is_stale = true;
        fa_run_settle_updates(run, &taken->queue,
                              &(fa_error){FA_STORAGE_FAILED, "the server's journal is failing"});
    }
    return true;
}

bool fa_commit_submitted(fa_cluster *self, fa_error *err)
{
    fa_run *run = self->run;
    fa_run_make_room(run);
    group taken;
    take(self, &taken);
    if (taken.count == 0) {
        return true;
    }
    self->has_acted = true;
    uint64_t spare;
    fa_error why_not = {FA_OK};
    taken.records = calloc(taken.count, sizeof *taken.records);
    bool is_stored = is_eligible(self, &taken, &spare) && (taken.records || fa_fail_memory(&why_not)) &&
                     fa_claims_share(self, self->replica_id.id.text, self->address, &why_not) &&
                     fa_run_store_updates(run, &taken.queue, &why_not);
    if (!is_stored) {
        fa_run_settle_updates(run, &taken.queue, &why_not);
    }
    bool ok = !is_stored || commit(self, &taken, err);
    free(taken.records);
    return ok;
}
