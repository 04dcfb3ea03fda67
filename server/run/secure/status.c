/* What a secure run adds to the status, and to the summary of each round. */
#include "core/clock.h"
#include "server/run/secure/internal.h"

void fa_secure_describe_status(fa_run *run, Fedagg__V1__Status *status)
{
    fa_secure *self = fa_secure_of(run);
    const fa_secure_round *round = self->round;
    fa_group_summaries_make(&self->summaries, &round->groups);
    fedagg__v1__secure_status__init(status->secure = &self->status);
    self->status.terms = round->task ? round->task->secure : &self->terms;
    self->status.ready = round->groups.ready;
    self->status.groups = self->summaries.rows;
    self->status.n_groups = self->summaries.count;
    status->round_seconds = fa_seconds(fa_groups_elapsed(&round->groups, fa_now()));
}

void fa_secure_describe_round(fa_run *run, Fedagg__V1__RoundSummary *summary)
{
    fa_secure *self = fa_secure_of(run);
    const fa_groups *groups = &self->round->groups;
    fa_group_summaries_make(&self->summaries, groups);
    summary->groups = self->summaries.rows;
    summary->n_groups = self->summaries.count;
    summary->seconds = fa_seconds(fa_groups_elapsed(groups, fa_now()));
    summary->timed_out = !summary->closed_by_admin && groups->sites.count < groups->rules.clients_per_round;
    if (summary->selected > 0) { /* the cohort has an upload as accepted even if its group has failed */
        summary->abandoned = summary->selected - summary->refused - summary->accepted;
    }
}
