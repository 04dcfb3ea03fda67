/* Every replica's run counts all the reports, and the leader concludes each evaluation for them all.
 * Conclusions stay in etcd. A version's reports are deleted when a later version's evaluation concludes. */
#include "server/cluster/internal.h"

enum {
    MOST_SWEPT = 64 /* versions, at one conclusion */
};

/* ---- Following */

static bool count_key(fa_run *run, const fa_etcd_item *item, uint64_t version, const char *client,
                      fa_error *err)
{
    Fedagg__V1__ClientRecord *record =
        item->size > 0 ? fa_item_unpack(item, &fedagg__v1__client_record__descriptor, err) : NULL;
    bool ok = (record || item->size == 0) && fa_run_count_report(run, client, version, record, err);
    fedagg__v1__client_record__free_unpacked(record, NULL);
    return ok;
}

static bool adopt_next(fa_cluster *self, fa_error *err)
{
    fa_key key = fa_key_numbered(FA_KEY_CONCLUSIONS, fa_run_conclusion_count(self->run) + 1);
    Fedagg__Store__Event *event = fa_cluster_read(self, key.text, &fedagg__store__event__descriptor, err);
    if (!event) {
        return false;
    }
    if (event->event_case != FEDAGG__STORE__EVENT__EVENT_CONCLUSION || !event->conclusion->summary) {
        fedagg__store__event__free_unpacked(event, NULL);
        return fa_key_fail_foreign(key.text, err);
    }
    return fa_run_adopt_conclusion(self->run, event, err);
}

static bool follow(fa_cluster *self, fa_error *err)
{
    for (const fa_etcd_item *item = fa_mirror_since(self->mirror, self->reports_counted_to); item;
         item = fa_mirror_next(item)) {
        uint64_t version;
        const char *client = fa_key_read_evaluator(item->key, &version);
        if (client && !count_key(self->run, item, version, client, err)) {
            return false;
        }
    }
    self->reports_counted_to = self->view.revision;
    while (fa_run_conclusion_count(self->run) < (uint64_t)self->view.conclusions) {
        if (!adopt_next(self, err)) {
            return false;
        }
    }
    return fa_run_sync_evaluations(self->run, err);
}

bool fa_cluster_follow_evaluations(fa_cluster *self, fa_error *err)
{
    self->is_stale = !follow(self, err);
    return !self->is_stale;
}

/* ---- Concluding */

/* Deletes the evaluators' keys of the versions before that one. */
static void delete_older(const fa_cluster *self, uint64_t before, fa_write *write)
{
    uint64_t versions[MOST_SWEPT];
    size_t count = 0;
    for (const fa_etcd_item *item = fa_mirror_since(self->mirror, 0); item && count < MOST_SWEPT;
         item = fa_mirror_next(item)) {
        if (!fa_key_read_evaluator(item->key, &versions[count]) || versions[count] >= before) {
            continue;
        }
        size_t first = 0;
        while (versions[first] != versions[count]) {
            first++;
        }
        if (first == count) {
            fa_key folder = fa_key_of_evaluator(versions[count++], "", "");
            fa_write_add(write, (fa_etcd_change){FA_ETCD_DELETE_ALL, folder.text});
        }
    }
}

static bool record(fa_cluster *self, const Fedagg__Store__Event *event, fa_error *err)
{
    const fa_view *view = &self->view;
    fa_write write;
    fa_write_begin(&write);
    fa_write_require(&write, FA_KEY_LEADER, view->leader_revision);
    fa_write_require_count(&write, FA_KEY_CONCLUDED, view->conclusions);
    fa_write_require_count(&write, FA_KEY_REPORT_TALLY, view->report_tally_version);
    fa_write_put(&write, FA_KEY_CONCLUDED, NULL);
    fa_write_put(&write, fa_key_numbered(FA_KEY_CONCLUSIONS, (uint64_t)view->conclusions + 1).text,
                 &event->base);
    delete_older(self, event->conclusion->summary->version, &write);
    return fa_write_commit(self, &write, err);
}

bool fa_cluster_conclude_evaluations(fa_cluster *self, fa_error *err)
{
    Fedagg__Store__Event *event;
    bool ok = fa_run_propose_conclusion(self->run, &event, err) && (!event || record(self, event, err));
    fedagg__store__event__free_unpacked(event, NULL);
    return ok;
}
