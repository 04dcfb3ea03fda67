/* Every replica's evaluation scheduler hears all the reports, and the leader's concludes for them all.
 * Conclusions stay in etcd; a version's reports go with the conclusion after its own. */
#include <stdlib.h>
#include <string.h>

#include "core/clock.h"
#include "server/cluster/internal.h"

enum {
    MOST_SWEPT = 64 /* versions, at one conclusion */
};

/* ---- Following */

static bool count(fa_run *run, Fedagg__V1__ClientRecord *record, fa_error *err)
{
    fa_update_meta claim;
    fa_metric metrics[FA_MAX_METRICS];
    if (!fa_report_read(record, &claim, metrics, err)) {
        return false;
    }
    pthread_mutex_lock(&run->lock);
    fa_evaluations_reopen(&run->evaluations, record->version, fa_now());
    bool is_new =
        fa_evaluations_receive(&run->evaluations, claim.client, record->version) == FA_REPORT_WANTED;
    bool ok = !is_new || fa_evaluations_count(&run->evaluations, &claim, record->version, fa_now(), err);
    pthread_mutex_unlock(&run->lock);
    Fedagg__Store__Event event = FEDAGG__STORE__EVENT__INIT;
    event.event_case = FEDAGG__STORE__EVENT__EVENT_REPORT;
    event.report = record;
    return ok && (!is_new || fa_evaluation_log_append(&run->evaluation_log, &event, err));
}

static bool hear(fa_run *run, const fa_etcd_item *item, uint64_t version, const char *client, fa_error *err)
{
    pthread_mutex_lock(&run->lock);
    fa_evaluations_hear(&run->evaluations, client, version, fa_now());
    pthread_mutex_unlock(&run->lock);
    if (item->size == 0) {
        return true;
    }
    Fedagg__V1__ClientRecord *record = fa_item_unpack(item, &fedagg__v1__client_record__descriptor, err);
    bool ok = record && count(run, record, err);
    fedagg__v1__client_record__free_unpacked(record, NULL);
    return ok;
}

static bool adopt_next(fa_cluster *self, fa_error *err)
{
    fa_run *run = self->run;
    fa_key key = fa_key_numbered(FA_KEY_CONCLUSIONS, run->evaluation_log.conclusions + 1);
    Fedagg__Store__Event *event = fa_cluster_read(self, key.text, &fedagg__store__event__descriptor, err);
    if (!event) {
        return false;
    }
    if (event->event_case != FEDAGG__STORE__EVENT__EVENT_CONCLUSION || !event->conclusion->summary) {
        fedagg__store__event__free_unpacked(event, NULL);
        return fa_key_fail_foreign(key.text, err);
    }
    fa_conclusion concluded;
    fa_conclusion_read(event->conclusion, &run->evaluations.rules.goal, &concluded);
    pthread_mutex_lock(&run->lock);
    fa_report_evaluated(event->conclusion->summary, &run->evaluations.rules.goal, concluded.has_score);
    fa_evaluations_adopt(&run->evaluations, &concluded, true, fa_now());
    fa_evaluation_log_conclude(&run->evaluation_log, event);
    pthread_mutex_unlock(&run->lock);
    fa_evaluation_worker_wake(&run->evaluation_worker);
    return fa_evaluation_log_catch_up(&run->evaluation_log, err);
}

static bool follow(fa_cluster *self, fa_error *err)
{
    fa_evaluation_log *log = &self->run->evaluation_log;
    uint64_t size = log->file.size;
    for (const fa_etcd_item *item = fa_mirror_since(self->mirror, self->heard_to); item;
         item = fa_mirror_next(item)) {
        uint64_t version;
        const char *client = fa_key_read_evaluator(item->key, &version);
        if (client && !hear(self->run, item, version, client, err)) {
            return false;
        }
    }
    self->heard_to = self->view.revision;
    while (log->conclusions < (uint64_t)self->view.conclusions) {
        if (!adopt_next(self, err)) {
            return false;
        }
    }
    return log->file.size == size || fa_evaluation_worker_commit(self->run, err);
}

bool fa_cluster_follow_evaluations(fa_cluster *self, fa_error *err)
{
    self->is_stale = !follow(self, err);
    if (!self->is_stale) {
        fa_evaluation_worker_tidy(self->run);
    }
    return !self->is_stale;
}

/* ---- Concluding */

/* Finds the folders of the versions before this one. */
static size_t find_spent(const fa_cluster *self, uint64_t before, fa_key *folders)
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
            folders[count] = fa_key_of_evaluator(versions[count], "", "");
            count++;
        }
    }
    return count;
}

static bool record(fa_cluster *self, const Fedagg__Store__Event *event, fa_error *err)
{
    const fa_view *view = &self->view;
    const fa_etcd_condition conditions[] = {
        {FA_ETCD_MODIFIED_AT, FA_KEY_LEADER, view->leader_revision},
        {FA_ETCD_VERSION_BELOW, FA_KEY_CONCLUDED, view->conclusions + 1},
        {FA_ETCD_VERSION_BELOW, FA_KEY_REPORT_TALLY, view->report_tally_version + 1}};
    fa_key key = fa_key_numbered(FA_KEY_CONCLUSIONS, (uint64_t)view->conclusions + 1);
    fa_etcd_change changes[2 + MOST_SWEPT] = {{FA_ETCD_PUT, FA_KEY_CONCLUDED},
                                              {FA_ETCD_PUT, key.text, &event->base}};
    fa_key folders[MOST_SWEPT];
    size_t spent = find_spent(self, event->conclusion->summary->version, folders);
    for (size_t i = 0; i < spent; i++) {
        changes[2 + i] = (fa_etcd_change){FA_ETCD_DELETE_ALL, folders[i].text};
    }
    int64_t revision;
    return fa_cluster_write(self, &(fa_etcd_transaction){conditions, 3, changes, 2 + spent}, &revision, err);
}

bool fa_cluster_conclude_evaluations(fa_cluster *self, fa_error *err)
{
    fa_run *run = self->run;
    uint64_t ripe_at;
    pthread_mutex_lock(&run->lock);
    const fa_evaluation *ripe = fa_evaluation_worker_next_ripe(&run->evaluations, &ripe_at);
    Fedagg__Store__Event *event = ripe ? fa_evaluation_describe(&run->evaluations, ripe, err) : NULL;
    pthread_mutex_unlock(&run->lock);
    bool ok = !ripe || (event && record(self, event, err));
    fedagg__store__event__free_unpacked(event, NULL);
    return ok;
}
