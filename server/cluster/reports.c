/* Puts this replica's clients' evaluations in etcd. A report counts here as it does everywhere, when its key
 * comes back, and only then is it answered. */
#include <string.h>

#include "server/cluster/internal.h"

enum {
    MOST_KEYS = FA_ETCD_MAX_STEPS - 8,
    MOST_METRICS = 3000, /* as for claims */
};

typedef struct {
    fa_key keys[MOST_KEYS];
    fa_etcd_condition conditions[FA_ETCD_MAX_STEPS];
    fa_etcd_change changes[FA_ETCD_MAX_STEPS];
    fa_etcd_transaction transaction;
    size_t count, metric_count;
} batch;

void fa_reports_turn_away(fa_cluster *self, const fa_error *why)
{
    FA_QUEUE_MOVE_ALL(&self->reports, &self->waiting_reports)
    for (fa_report *report; (report = STAILQ_FIRST(&self->waiting_reports));) {
        STAILQ_REMOVE_HEAD(&self->waiting_reports, link);
        fa_job_answer(report->job, why);
    }
}

static void add(batch *next, fa_key key, const ProtobufCMessage *value)
{
    for (size_t i = 0; i < next->count; i++) {
        if (strcmp(next->keys[i].text, key.text) == 0) {
            return;
        }
    }
    fa_key *kept = &next->keys[next->count++];
    *kept = key;
    next->changes[next->transaction.change_count++] = (fa_etcd_change){FA_ETCD_PUT, kept->text, value};
    if (value) {
        next->conditions[next->transaction.condition_count++] =
            (fa_etcd_condition){FA_ETCD_MODIFIED_AT, kept->text, 0};
    }
}

static void add_reports(fa_cluster *self, batch *next)
{
    FA_QUEUE_MOVE_ALL(&self->reports, &self->waiting_reports)
    struct fa_waiting_reports waiting = STAILQ_HEAD_INITIALIZER(waiting);
    for (fa_report *report; next->count < MOST_KEYS && next->metric_count < MOST_METRICS &&
                            (report = STAILQ_FIRST(&self->waiting_reports));) {
        STAILQ_REMOVE_HEAD(&self->waiting_reports, link);
        const Fedagg__V1__ClientRecord *record = report->record;
        fa_key key = fa_key_of_evaluator(record->version, FA_KEY_REPORTED, record->client);
        fa_report_need need = fa_mirror_find(self->mirror, key.text) ? FA_REPORT_REPEATED
                                                                     : fa_run_judge_report(self->run, record);
        if (need == FA_REPORT_WANTED) {
            add(next, key, &record->base);
            next->metric_count += record->n_metrics;
        } else if (need == FA_REPORT_UNWANTED && !fa_run_is_current(self->run, report->given_at)) {
            fa_run_make_current(self->run);
        } else {
            report->counted = need == FA_REPORT_REPEATED;
            fa_job_answer(report->job, NULL);
            continue;
        }
        STAILQ_INSERT_TAIL(&waiting, report, link);
    }
    STAILQ_CONCAT(&waiting, &self->waiting_reports);
    STAILQ_CONCAT(&self->waiting_reports, &waiting);
}

static void add_evaluators(fa_cluster *self, batch *next)
{
    char name[FA_MAX_CLIENT_NAME + 1];
    uint64_t from;
    while (next->count < MOST_KEYS && fa_run_take_evaluator(self->run, name, &from)) {
        add(next, fa_key_of_evaluator(from, FA_KEY_AWAITED, name), NULL);
    }
}

bool fa_reports_commit(fa_cluster *self, fa_error *err)
{
    batch next;
    next.count = next.metric_count = 0;
    next.changes[0] = (fa_etcd_change){FA_ETCD_PUT, FA_KEY_REPORT_TALLY};
    next.transaction = (fa_etcd_transaction){next.conditions, 0, next.changes, 1};
    add_evaluators(self, &next); /* on no condition, since they are taken only once */
    if (next.count == 0) {
        next.conditions[next.transaction.condition_count++] =
            (fa_etcd_condition){FA_ETCD_VERSION_BELOW, FA_KEY_CONCLUDED, self->view.conclusions + 1};
        add_reports(self, &next);
    }
    int64_t revision;
    return next.count == 0 || fa_cluster_write(self, &next.transaction, &revision, err);
}
