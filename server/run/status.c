/* Describes a run for status calls, metrics and the other layers. Any thread may call, and each call takes
 * the run's lock. */
#include "core/checked.h"
#include "core/clock.h"
#include "server/run/internal.h"

enum {
    LISTED_AWAITED = 100,
    LISTED_BLOCKED = 100,
    LIST_BYTES = 384 << 10, /* so that the status fits in a message whatever the metrics are called */
};

/* These two fill `rows` from its end, and return how many. */
static size_t list_rounds(const fa_run *run, Fedagg__V1__RoundSummary **rows)
{
    size_t count = 0;
    for (size_t bytes = 0; count < FA_RECENT_ROUNDS && bytes < LIST_BYTES;) {
        const Fedagg__Store__Round *record = fa_history_round(&run->history, run->round.version - count);
        if (!record) {
            break;
        }
        rows[FA_RECENT_ROUNDS - ++count] = record->summary;
        bytes += fedagg__v1__round_summary__get_packed_size(record->summary);
    }
    return count;
}

static size_t list_evaluations(const fa_evaluation_log *log, Fedagg__V1__EvaluationSummary **rows)
{
    size_t count = 0;
    for (size_t bytes = 0; count < fa_min(FA_RECENT_EVALUATIONS, log->conclusions) && bytes < LIST_BYTES;) {
        count++;
        Fedagg__V1__EvaluationSummary *summary =
            log->recent[(log->conclusions - count) % FA_RECENT_EVALUATIONS]->conclusion->summary;
        rows[FA_RECENT_EVALUATIONS - count] = summary;
        bytes += fedagg__v1__evaluation_summary__get_packed_size(summary);
    }
    return count;
}

static void describe_round(const fa_round *round, const char **awaited, Fedagg__V1__Status *status)
{
    status->state = (char *)fa_round_state_name(round->state);
    status->version = round->version;
    status->open_round = fa_round_next_open(round);
    status->rounds = round->rules.rounds;
    status->accepted = round->tally.accepted;
    status->round_seconds = fa_seconds(fa_round_elapsed(round, fa_now()));
    if (round->state != FA_ROUND_FINISHED) {
        status->n_awaited = fa_participants_list_awaited(&round->participants, awaited, LISTED_AWAITED);
        status->awaited = (char **)awaited;
        status->awaited_count = round->participants.awaited_count;
    }
}

static void describe_admission(const fa_run *run, Fedagg__V1__Status *status)
{
    const fa_controls *controls = run->controller.controls;
    status->clients_per_round = run->options.aggregate.clients_per_round;
    status->min_clients = run->options.aggregate.min_clients;
    status->round_timeout_seconds = fa_seconds(run->options.round_timeout);
    status->paused = controls->paused;
    status->blocked = controls->blocked;
    status->n_blocked = fa_min(controls->n_blocked, LISTED_BLOCKED);
    status->blocked_count = controls->n_blocked;
    if (fa_admission_awaits_release(run)) {
        status->state = (char *)"held";
        status->n_awaited = status->awaited_count = 0;
    }
    if (controls->paused && run->round.state == FA_ROUND_OPEN) {
        status->state = (char *)"paused";
    }
    if (run->admission.cohort.kind != FA_COHORT_NONE && run->round.state != FA_ROUND_FINISHED) {
        fa_cohort_counts counts = fa_cohort_count(&run->admission.cohort);
        status->clients_per_round = run->round.rules.clients_per_round;
        status->selected = counts.selected;
        status->refused = counts.refused;
        status->abandoned = counts.abandoned;
        status->outstanding = counts.outstanding;
    }
}

/* A version is listed until its conclusion is in the history, so that a client can wait for that. */
static void describe_evaluations(const fa_run *run, uint64_t *evaluating, Fedagg__V1__Status *status)
{
    const fa_evaluations *evaluations = &run->evaluations;
    const fa_evaluation_log *log = &run->evaluation_log;
    status->evaluating = evaluating;
    if (log->is_behind) {
        evaluating[status->n_evaluating++] =
            log->recent[(log->conclusions - 1) % FA_RECENT_EVALUATIONS]->conclusion->summary->version;
    }
    for (size_t i = 0; i < evaluations->open_count; i++) {
        if (evaluations->open[i].deadline > 0) {
            evaluating[status->n_evaluating++] = evaluations->open[i].version;
        }
    }
    if (evaluations->has_best) {
        status->best_case = FEDAGG__V1__STATUS__BEST_BEST_VERSION;
        status->best_version = evaluations->best_version;
    }
}

const fa_public_options *fa_run_settings(const fa_run *run)
{
    return &run->settings;
}

void fa_run_status(fa_run *run, const Fedagg__V1__Status *start, fa_status_user *use, void *context)
{
    const char *awaited[LISTED_AWAITED];
    uint64_t evaluating[FA_OPEN_EVALUATIONS + 1];
    Fedagg__V1__RoundSummary *rounds[FA_RECENT_ROUNDS];
    Fedagg__V1__EvaluationSummary *evaluations[FA_RECENT_EVALUATIONS];
    Fedagg__V1__Status status = *start;
    status.run_id = run->slot->state.run_id.text;
    Fedagg__V1__Privacy privacy;
    status.privacy = fa_account_describe(&run->account, run->options.aggregate.clip_norm, &privacy);
    status.tensors = run->schema->count;
    status.model_bytes = run->schema->bytes;

    pthread_mutex_lock(&run->lock);
    describe_round(&run->round, awaited, &status);
    status.state = fa_external_is_awaited(run) ? "awaiting_admin" : status.state;
    describe_evaluations(run, evaluating, &status);
    describe_admission(run, &status);
    status.stopped_early = run->stopped_early;
    status.n_history = list_rounds(run, rounds);
    status.history = rounds + FA_RECENT_ROUNDS - status.n_history;
    status.n_evaluations = list_evaluations(&run->evaluation_log, evaluations);
    status.evaluations = evaluations + FA_RECENT_EVALUATIONS - status.n_evaluations;
    if (run->collection->describe_status) {
        run->collection->describe_status(run, &status);
    }
    use(context, &status);
    pthread_mutex_unlock(&run->lock);
}

fa_run_summary fa_run_summarize(fa_run *run)
{
    const fa_round *round = &run->round;
    const fa_evaluations *evaluations = &run->evaluations;
    pthread_mutex_lock(&run->lock);
    fa_run_summary progress = {.held = fa_admission_awaits_release(run),
                               .finished = round->state == FA_ROUND_FINISHED,
                               .evaluating = evaluations->open_count > 0 &&
                                             evaluations->open[evaluations->open_count - 1].deadline > 0,
                               .due = fa_round_is_due(round, fa_now()),
                               .closing = round->ending != FA_ENDING_BY_RULES,
                               .pending = round->pending,
                               .best_version = evaluations->has_best ? evaluations->best_version : UINT64_MAX,
                               .version = round->version,
                               .open_round = fa_round_next_open(round),
                               .rounds = round->rules.rounds,
                               .accepted = round->tally.accepted,
                               .clients_per_round = run->options.aggregate.clients_per_round};
    pthread_mutex_unlock(&run->lock);
    return progress;
}

fa_history_reader fa_run_history_reader(fa_run *run)
{
    pthread_mutex_lock(&run->lock);
    fa_history_reader history_reader = {.state = &run->slot->state,
                                        .rounds.to = run->history.intact_bytes,
                                        .evaluations.to = run->evaluation_log.intact_bytes};
    pthread_mutex_unlock(&run->lock);
    return history_reader;
}
