/* Admission's rules. admission.h describes them. */
#include <inttypes.h>

#include "core/checked.h"
#include "core/clock.h"
#include "server/run/internal.h"

#define BLOCKED_ABSENCE (2 * FA_SECOND)

/* ---- The round awaits those who have a place */

static void observe(void *context, const char *name, fa_place place)
{
    fa_run *run = context;
    const fa_participants *known = &run->round.participants;
    bool has_room = known->by_name.count <
                    FA_REMEMBERED_ROUNDS * run->admission.cohort.places + fa_spare_names(&run->round.rules);
    bool is_out = fa_place_is_taken(place) && place != FA_PLACE_ACCEPTED;
    fa_error ignored; /* the list is only for people to read */
    /* The round bounds its participants by how many it awaits, so when there are too many they stay awaited.
     */
    if (has_room || (fa_place_is_taken(place) && fa_participants_find(known, name))) {
        fa_coordinator_step(run, (fa_round_event){is_out ? FA_EVENT_AWAIT : FA_EVENT_EXCUSE, .client = name},
                            &ignored);
    }
    if (fa_place_is_stored(place) && !run->admission.cohort.rules.is_copy) {
        fa_cohort_worker_store_place(run, name, place);
    }
}

static void await_only_cohort(fa_run *run)
{
    fa_coordinator_step(run, (fa_round_event){FA_EVENT_EXCUSE}, NULL);
    const fa_candidate *candidate;
    TAILQ_FOREACH (candidate, &run->admission.cohort.table.timed, link) {
        fa_error ignored;
        fa_coordinator_step(run, (fa_round_event){FA_EVENT_AWAIT, .client = candidate->name}, &ignored);
    }
}

/* ---- Those who are blocked */

bool fa_admission_is_blocked(const fa_run *run, const char *client)
{
    size_t place;
    return fa_controls_find_blocked(run->controller.controls, client, &place);
}

static bool is_blocked(void *run, const char *client)
{
    return fa_admission_is_blocked(run, client);
}

void fa_admission_remove_blocked(fa_run *run)
{
    const fa_controls *controls = run->controller.controls;
    for (size_t i = 0; i < controls->n_blocked; i++) {
        fa_cohort_refuse(&run->admission.cohort, controls->blocked[i], fa_now());
        fa_coordinator_step(run, (fa_round_event){FA_EVENT_EXCUSE, .client = controls->blocked[i]}, NULL);
    }
}

/* ---- Opening a round */

bool fa_admission_awaits_release(const fa_run *run)
{
    return run->admission.held && run->round.state == FA_ROUND_OPEN;
}

const char *fa_admission_awaited(const fa_run *run)
{
    return run->schedule.task_source ? run->schedule.task_source : "an admin releases it";
}

static bool is_held_or_paused(const fa_run *run)
{
    return (run->admission.held || run->round.paused) && run->round.state == FA_ROUND_OPEN;
}

uint64_t fa_admission_clock(const fa_run *run)
{
    const fa_admission *admission = &run->admission;
    uint64_t until = run->round.paused ? admission->paused_at : fa_now();
    return admission->cohort.open ? admission->earlier + until - fa_min(admission->cohort.opened_at, until)
                                  : 0;
}

static uint64_t places_wanted(const fa_run_options *options)
{
    return options->cohort.on
               ? fa_cohort_places(options->aggregate.clients_per_round, options->cohort.over_selection)
               : 0;
}

/* Nobody can come but those whom an admin has named. */
static void set_rules(fa_run *run)
{
    const fa_run_options *options = &run->options;
    const fa_cohort *cohort = &run->admission.cohort;
    uint64_t most = cohort->kind == FA_COHORT_NAMED ? cohort->places : UINT64_MAX;
    fa_round_event configure = {
        FA_EVENT_CONFIGURE,
        .clients_per_round =
            fa_max(fa_min(most, options->aggregate.clients_per_round), options->aggregate.min_clients),
        .min_clients = options->aggregate.min_clients, .timeout = options->round_timeout};
    fa_coordinator_step(run, configure, NULL);
}

void fa_admission_revise(fa_run *run)
{
    fa_cohort_resize(&run->admission.cohort, places_wanted(&run->options), fa_now());
    if (run->round.state != FA_ROUND_PUBLISHING) {
        set_rules(run);
    }
}

bool fa_admission_open(fa_run *run, fa_release *release, fa_error *err)
{
    fa_admission *admission = &run->admission;
    size_t named = release->terms ? release->terms->n_cohort : 0;
    if (!fa_cohort_open(&admission->cohort, named > 0 ? release->terms->cohort : NULL, named, fa_now(),
                        err)) {
        return false;
    }
    admission->held = false;
    fa_release taken = *release; /* which may be `admission->release` itself, after a restart */
    *release = (fa_release){0};
    admission->release = taken;
    set_rules(run);
    if (admission->cohort.open) {
        await_only_cohort(run);
        fa_worker_wake(&run->cohort_worker.worker);
    }
    fa_admission_remove_blocked(run);
    return true;
}

void fa_admission_begin_round(fa_run *run)
{
    fa_admission *admission = &run->admission;
    fa_release_clear(&admission->release);
    fa_cohort_begin(&admission->cohort, run->round.version + 1);
    admission->earlier = admission->restored_to = 0;
    set_rules(run);
    admission->held = run->options.hold || fa_schedule_holds_round(run);
    if (!admission->held && run->round.state == FA_ROUND_OPEN) {
        fa_admission_open(run, &(fa_release){0}, NULL); /* only names can make it fail */
    }
}

/* ---- Stored decisions */

static bool check_release(const fa_run *run, fa_release_command *command, fa_error *err)
{
    const Fedagg__V1__ReleaseRequest *terms = command->release.terms;
    uint64_t current = run->round.version + 1;
    command->repeated = terms->round < current || !fa_admission_awaits_release(run);
    if (terms->round < current) {
        return true;
    }
    if (run->round.state == FA_ROUND_FINISHED) {
        return fa_fail(err, FA_RUN_FINISHED, "the run has finished, and has no round %" PRIu64, terms->round);
    }
    if (terms->round > current) {
        return fa_fail(err, FA_FUTURE_ROUND,
                       "round %" PRIu64 " cannot be released before round %" PRIu64 " is over", terms->round,
                       current);
    }
    if (command->repeated) {
        return fa_digest_equal(command->release.digest, run->admission.release.digest) ||
               fa_fail(err, FA_STALE_ROUND, "round %" PRIu64 " has been opened already, on other terms",
                       current);
    }
    if (terms->n_client_config > 0 && run->round.rules.has_groups) {
        return fa_fail(err, FA_INVALID,
                       "--secure-aggregation cannot give a client its own config: the masks cancel only if "
                       "all sites have the same task");
    }
    return terms->n_cohort == 0 || terms->n_cohort >= run->options.aggregate.min_clients ||
           fa_fail(err, FA_INVALID,
                   "a cohort of %zu could never close the round, since --min-clients is %" PRIu64,
                   terms->n_cohort, run->options.aggregate.min_clients);
}

bool fa_run_judge_release(fa_run *run, fa_release_command *command, fa_error *err)
{
    pthread_mutex_lock(&run->lock);
    bool ok = check_release(run, command, err);
    pthread_mutex_unlock(&run->lock);
    return ok;
}

bool fa_admission_apply_release(fa_run *run, fa_release *release, fa_error *err)
{
    uint64_t round = release->terms->round;
    pthread_mutex_lock(&run->lock);
    /* The run may have stopped early while the release was being stored. */
    bool ok = !fa_admission_awaits_release(run) || fa_admission_open(run, release, err);
    pthread_mutex_unlock(&run->lock);
    if (ok) {
        fa_log(FA_LOG_INFO, "an admin has released round %" PRIu64, round);
        fa_slot_announce(run->slot);
    }
    return ok;
}

static bool restore_decision(void *context, const Fedagg__Store__Decision *decision, fa_error *err)
{
    fa_admission *admission = context;
    if (decision->release) {
        fa_release_clear(&admission->release);
        return fa_release_read(&admission->release, decision->release, err);
    }
    fa_place place = decision->place;
    if (!fa_place_is_stored(place)) {
        return fa_fail(err, FA_CORRUPT, "it is corrupt: a record has an unknown kind of place");
    }
    /* After a crash the clock may be behind the log, but the places must still run out in their order. */
    admission->restored_to = fa_max(admission->restored_to, decision->at);
    uint64_t age = fa_min(admission->earlier - fa_min(admission->restored_to, admission->earlier),
                          admission->cohort.rules.abandon_after);
    return fa_cohort_restore(&admission->cohort, decision->client, place, fa_now() - age, err);
}

static bool restore_accepted(fa_run *run, fa_error *err)
{
    fa_cohort *cohort = &run->admission.cohort;
    const Fedagg__V1__ReleaseRequest *terms = run->admission.release.terms;
    if (cohort->rules.places == 0 && !(terms && terms->n_cohort > 0)) {
        return true;
    }
    const fa_participant *participant;
    TAILQ_FOREACH (participant, &run->round.participants.others, link) {
        if (fa_participant_receipt(participant, cohort->round) &&
            !fa_cohort_restore(cohort, participant->name, FA_PLACE_ACCEPTED, fa_now(), err)) {
            return false;
        }
    }
    return true;
}

void fa_admission_clear(fa_admission *admission)
{
    fa_release_clear(&admission->release);
    fa_cohort_clear(&admission->cohort);
}

bool fa_admission_recover(fa_run *run, fa_error *err)
{
    const fa_cohort_options *options = &run->options.cohort;
    fa_admission *admission = &run->admission;
    fa_cohort *cohort = &admission->cohort;
    fa_cohort_rules rules = {.places = places_wanted(&run->options),
                             .abandon_after = options->abandon_after,
                             .roster = options->roster ? &run->slot->roster : NULL,
                             .seed = options->seed,
                             .observe = observe,
                             .context = run,
                             .is_blocked = is_blocked,
                             .is_copy = run->topology->copies_cohort};
    if (!fa_cohort_init(cohort, &rules, err)) {
        return false;
    }
    fa_draw_shuffle(&cohort->draw, run->round.version + 1);
    fa_cohort_begin(cohort, run->round.version + 1);
    if (!fa_cohort_log_load(&run->cohort_worker.log, cohort->round, restore_decision, admission, err)) {
        return false;
    }
    admission->earlier = fa_max(admission->earlier, admission->restored_to);
    return fa_admission_resume(run, err);
}

bool fa_admission_resume(fa_run *run, fa_error *err)
{
    fa_admission *admission = &run->admission;
    admission->is_used =
        run->options.cohort.on || run->options.hold || admission->release.terms || run->schedule.task_source;
    bool under_way =
        admission->release.terms || run->round.tally.accepted > 0 || admission->cohort.table.selected > 0;
    admission->held = (run->options.hold && !under_way) || fa_schedule_holds_round(run);
    if (!admission->is_used || admission->held || run->round.state != FA_ROUND_OPEN) {
        return true;
    }
    return restore_accepted(run, err) && fa_admission_open(run, &admission->release, err);
}

/* ---- Clients */

static uint64_t request_place(fa_run *run, fa_place_request request, fa_error *err)
{
    return run->topology->request_place(run, &run->admission.cohort, &request, err);
}

fa_round_verdict fa_admission_admit(fa_run *run, const fa_update_meta *meta, fa_error *err)
{
    if (fa_admission_is_blocked(run, meta->client)) {
        fa_fail(err, FA_NOT_SELECTED, "'%s' has been blocked by an admin", meta->client);
        return FA_REFUSE;
    }
    if (fa_admission_awaits_release(run)) {
        fa_fail(err, FA_PAUSED, "round %" PRIu64 " is held until %s", run->round.version + 1,
                fa_admission_awaited(run));
        return FA_REFUSE;
    }
    uint64_t answer = request_place(run, (fa_place_request){FA_BRINGS_UPDATE, meta->client}, err);
    return answer == 0 ? FA_PROCEED : answer == FA_UNDECIDED ? FA_WAIT : FA_REFUSE;
}

bool fa_admission_lets_ask(fa_run *run, const fa_task_request *request, bool stays, uint64_t *absence)
{
    fa_cohort *cohort = &run->admission.cohort;
    uint64_t number = run->round.version + 1;
    if (run->round.state != FA_ROUND_FINISHED && fa_admission_is_blocked(run, request->client)) {
        *absence = BLOCKED_ABSENCE; /* a process with many names must not wait under this one */
        return false;
    }
    if (!cohort->open || is_held_or_paused(run)) {
        fa_cohort_keep_waiting(cohort, request->client, fa_now());
        return !is_held_or_paused(run);
    }
    if (run->round.state != FA_ROUND_OPEN ||
        (number <= request->after_round && number != request->pushed_round)) {
        return true; /* the round has no task for it anyway */
    }
    fa_error ignored;
    *absence = request_place(run, (fa_place_request){FA_WANTS_TASK, request->client, stays}, &ignored);
    if (*absence > 0 && fa_cohort_is_unlisted(cohort, request->client)) {
        fa_log_limited(FA_LOG_WARNING, "'%s' asks for a task, but is not on the roster", request->client);
    }
    return *absence == 0;
}

/* Whether the update itself was wrong, rather than its timing or the server. */
static bool is_clients_fault(fa_code code)
{
    return code == FA_MALFORMED || code == FA_LIMIT_EXCEEDED || code == FA_INVALID || code == FA_INCOMPLETE ||
           (code >= FA_BAD_WEIGHT && code <= FA_DIGEST_MISMATCH);
}

void fa_run_note_refusal(fa_run *run, const char *client, fa_code code)
{
    if (!run->admission.is_used || !is_clients_fault(code)) {
        return;
    }
    pthread_mutex_lock(&run->lock);
    uint64_t before = fa_cohort_count(&run->admission.cohort).refused;
    fa_error ignored;
    request_place(run, (fa_place_request){FA_FORFEITS_PLACE, client}, &ignored);
    bool freed = fa_cohort_count(&run->admission.cohort).refused > before;
    pthread_mutex_unlock(&run->lock);
    if (freed) {
        fa_slot_announce(run->slot);
    }
}

void fa_admission_summarize(const fa_admission *admission, Fedagg__V1__RoundSummary *summary)
{
    if (admission->cohort.kind != FA_COHORT_NONE) {
        fa_cohort_counts counts = fa_cohort_count(&admission->cohort);
        summary->selected = counts.selected;
        summary->refused = counts.refused;
        summary->abandoned = counts.abandoned;
    }
}
