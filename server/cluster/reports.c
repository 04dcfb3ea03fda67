/* Puts this replica's clients' evaluations in etcd. A report counts here as it does everywhere, when its key
 * comes back, and only then is it answered. */
#include "server/cluster/internal.h"

enum {
    MOST_KEYS = FA_ETCD_MAX_STEPS - 8,
    MOST_METRICS = 3000, /* as for claims */
};

void fa_reports_refuse(fa_cluster *self, const fa_error *why)
{
    FA_QUEUE_MOVE_ALL(&self->reports, &self->waiting_reports)
    for (fa_report *report; (report = STAILQ_FIRST(&self->waiting_reports));) {
        STAILQ_REMOVE_HEAD(&self->waiting_reports, link);
        fa_job_answer(report->job, why);
    }
}

/* Leaves out a key that the write has already. A report must also be new to etcd. */
static void add(fa_write *write, fa_key key, const ProtobufCMessage *report)
{
    if (fa_write_has(write, key.text)) {
        return;
    }
    fa_write_put(write, key.text, report);
    if (report) {
        fa_write_require(write, key.text, 0);
    }
}

static void add_reports(fa_cluster *self, fa_write *write)
{
    FA_QUEUE_MOVE_ALL(&self->reports, &self->waiting_reports)
    struct fa_waiting_reports waiting = STAILQ_HEAD_INITIALIZER(waiting);
    size_t metric_count = 0;
    for (fa_report *report; write->change_count <= MOST_KEYS && metric_count < MOST_METRICS &&
                            (report = STAILQ_FIRST(&self->waiting_reports));) {
        STAILQ_REMOVE_HEAD(&self->waiting_reports, link);
        const Fedagg__V1__ClientRecord *record = report->record;
        fa_key key = fa_key_of_evaluator(record->version, FA_KEY_REPORTED, record->client);
        fa_report_need need = fa_mirror_find(self->mirror, key.text) ? FA_REPORT_REPEATED
                                                                     : fa_run_judge_report(self->run, record);
        if (need == FA_REPORT_WANTED) {
            add(write, key, &record->base);
            metric_count += record->n_metrics;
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

static void add_evaluators(fa_cluster *self, fa_write *write)
{
    char name[FA_MAX_CLIENT_NAME + 1];
    uint64_t from;
    while (write->change_count <= MOST_KEYS && fa_run_take_evaluator(self->run, name, &from)) {
        add(write, fa_key_of_evaluator(from, FA_KEY_AWAITED, name), NULL);
    }
}

bool fa_reports_commit(fa_cluster *self, fa_error *err)
{
    fa_write write;
    fa_write_begin(&write);
    fa_write_put(&write, FA_KEY_REPORT_TALLY, NULL);
    add_evaluators(self, &write); /* on no condition, since the run gives each only once */
    if (write.change_count == 1) {
        fa_write_require_count(&write, FA_KEY_CONCLUDED, self->view.conclusions);
        add_reports(self, &write);
    }
    return write.change_count == 1 || fa_write_commit(self, &write, err);
}
