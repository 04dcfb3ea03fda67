/* Any replica takes an admin's release, and the run judges it as a standalone run would. It goes to etcd with
 * the round's key, so of two releases, or a release and a command, the later is judged again. It opens the
 * round here as it does everywhere, when the replica follows that change. */
#include <inttypes.h>

#include "server/cluster/internal.h"

/* Returns the release that is under way, or else takes the next. */
static fa_release_command *current_release(fa_cluster *self)
{
    self->release = self->release ? self->release : fa_queue_take(&self->releases);
    return self->release;
}

static void answer(fa_cluster *self, const fa_error *why_not)
{
    self->is_release_committed = false;
    self->has_acted = true;
    fa_job_answer(self->release->job, why_not);
    self->release = NULL;
}

void fa_releases_refuse(fa_cluster *self, const fa_error *why)
{
    while (current_release(self)) {
        answer(self, why);
    }
}

static bool commit(fa_cluster *self, const Fedagg__V1__ReleaseRequest *terms, fa_error *err)
{
    fa_write write;
    fa_write_begin_round(self, &write);
    fa_write_put(&write, FA_KEY_RELEASE, &terms->base);
    bool ok = fa_write_commit(self, &write, err);
    self->is_release_committed = write.revision > 0;
    if (self->is_release_committed) {
        fa_log(FA_LOG_INFO, "an admin has released round %" PRIu64, terms->round);
    } else if (!ok && err->code == FA_LIMIT_EXCEEDED) { /* it would only fail again */
        fa_error_prefix(err, "etcd cannot store the release");
        answer(self, err);
        return true;
    }
    return ok;
}

/* If the round's key has changed meanwhile, the next step judges the release afresh. */
static bool attempt(fa_cluster *self, fa_release_command *command, fa_error *err)
{
    fa_error why_not;
    bool is_sound = fa_run_judge_release(self->run, command, &why_not);
    if (!is_sound || command->repeated) {
        answer(self, is_sound ? NULL : &why_not);
        return true;
    }
    return commit(self, command->release.terms, err);
}

bool fa_releases_commit(fa_cluster *self, fa_error *err)
{
    fa_release_command *command = current_release(self);
    if (!command || self->view.round->rollback) {
        return true;
    }
    if (self->is_release_committed) {
        answer(self, NULL);
    } else if (!fa_run_is_current(self->run, command->given_at)) {
        fa_run_make_current(self->run);
    } else {
        return attempt(self, command, err);
    }
    return true;
}

bool fa_releases_check_quorum(const fa_cluster *self, uint64_t min_clients, fa_error *err)
{
    const fa_etcd_item *item = fa_mirror_find(self->mirror, FA_KEY_RELEASE);
    if (!item) {
        return true;
    }
    Fedagg__V1__ReleaseRequest *terms = fa_item_unpack(item, &fedagg__v1__release_request__descriptor, err);
    bool ok =
        terms && (terms->n_cohort == 0 || terms->n_cohort >= min_clients ||
                  fa_fail(err, FA_INVALID, "the open round could never close, since its cohort has %zu names",
                          terms->n_cohort));
    fedagg__v1__release_request__free_unpacked(terms, NULL);
    return ok;
}
