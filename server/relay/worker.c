/* The upstream worker. Each step does the one thing that is due: it joins the run, sends the sum, or asks the
 * parent what is new. After any failure it pauses, and then checks again which run the parent serves and how
 * far that has come. So no failure needs its own recovery. */
#include <inttypes.h>
#include <string.h>

#include "core/checked.h"
#include "core/clock.h"
#include "rpc/message.h"
#include "server/relay/internal.h"

#define FIRST_BACKOFF (50 * FA_MILLISECOND)
#define LONGEST_BACKOFF (4 * FA_SECOND)
/* Wait tells of a new version only with a task, so a relay that may get none has to poll the status. */
#define POLL_INTERVAL FA_SECOND

static fa_run_summary progress_of(const fa_relay *relay)
{
    return fa_run_summarize(relay->slot->run);
}

static bool set_length(fa_relay *relay, uint64_t rounds, bool finished, fa_error *err)
{
    fa_stored_schedule schedule = *relay->schedule;
    bool is_same = schedule.rounds == rounds && (bool)schedule.finished == finished;
    schedule.rounds = rounds;
    schedule.finished = finished;
    /* The updates of a round beyond the end are erased. If the run is extended, that round begins afresh. */
    if (finished && rounds <= progress_of(relay).version) {
        schedule.sealed_round = 0;
        relay->delivery = (fa_delivery){0};
    }
    return is_same || fa_relay_set_schedule(relay, schedule, err);
}

/* ---- What the parent's status says */

static bool is_same_run(const fa_relay *relay, const Fedagg__V1__Status *parent)
{
    return strcmp(parent->run_id, relay->slot->state.run_id.text) == 0;
}

static bool may_have_cohort(const Fedagg__V1__Status *parent)
{
    for (size_t i = 0; i < parent->n_settings; i++) {
        if (strcmp(parent->settings[i]->key, "cohort") == 0) {
            return strcmp(parent->settings[i]->value, "false") != 0;
        }
    }
    return true;
}

static bool follow(fa_relay *relay, const Fedagg__V1__Status *parent, fa_error *err)
{
    uint64_t version = progress_of(relay).version;
    if (!fa_relay_check_parent(parent, fa_run_options_of(relay->slot->run), err)) {
        return false;
    }
    if (parent->version < version) {
        return fa_fail(err, FA_WRONG_BASE, "it is at version %" PRIu64 ", behind this relay's %" PRIu64,
                       parent->version, version);
    }
    fa_relay_note_optimizer(relay, parent);
    relay->parent_has_cohort = may_have_cohort(parent);
    bool finished = strcmp(parent->state, "finished") == 0;
    if (!finished && parent->rounds > 0 && parent->rounds <= parent->version) {
        return fa_fail(err, FA_MALFORMED, "its run is going on beyond its last round");
    }
    return set_length(relay, finished ? parent->version : parent->rounds, finished, err) &&
           (parent->version == version || fa_catch_up(relay, parent, err));
}

/* A run that has given way to another is known only to Wait and Pull. */
static bool follow_to_end(fa_relay *relay, fa_error *err)
{
    Fedagg__V1__WaitRequest request = FEDAGG__V1__WAIT_REQUEST__INIT;
    request.no_wait = true;
    const Fedagg__V1__WaitResponse *answer = fa_parent_wait(&relay->parent, request, err);
    if (!answer && err->code != FA_WRONG_RUN) {
        return false;
    }
    if (!answer || answer->answer_case != FEDAGG__V1__WAIT_RESPONSE__ANSWER_FINISHED) {
        return fa_fail(err, FA_WRONG_RUN,
                       "it does not serve run %s, which this relay has joined; correct --upstream, or use "
                       "another --state-dir to join the run that it does serve",
                       relay->slot->state.run_id.text);
    }
    Fedagg__V1__Status ended = FEDAGG__V1__STATUS__INIT;
    ended.version = fa_min(answer->finished->version, INT32_MAX);
    return set_length(relay, ended.version, true, err) &&
           (ended.version <= progress_of(relay).version || fa_catch_up(relay, &ended, err));
}

static bool follow_status(fa_relay *relay, fa_error *err)
{
    const Fedagg__V1__Status *parent = fa_parent_status(&relay->parent, err);
    return parent && (is_same_run(relay, parent) ? follow(relay, parent, err) : follow_to_end(relay, err));
}

/* Sums are partly differences from the version, so the parent's must be the very same. */
static bool check_base(fa_relay *relay, fa_error *err)
{
    fa_version *own = fa_run_newest(relay->slot->run);
    fa_fetched outline;
    bool ok = fa_parent_pull(&relay->parent, (fa_wanted){.version = own->number, .header_only = true},
                             &outline, err) &&
              (fa_digest_equal(outline.digest, own->digest) ||
               fa_fail(err, FA_WRONG_BASE, "its version %" PRIu64 " is not the one that it gave this relay",
                       own->number));
    fa_fetched_clear(&outline);
    fa_version_release(own);
    return ok;
}

static bool check_parent(fa_relay *relay, fa_error *err)
{
    relay->is_parent_checked = fa_parent_expect_run(&relay->parent, relay->slot->state.run_id.text, err) &&
                               follow_status(relay, err) && check_base(relay, err);
    return relay->is_parent_checked;
}

/* ---- What Wait says */

/* Behind a balancer, the status may come from a replica that has not heard yet. */
static bool follow_new_status(fa_relay *relay, fa_error *err)
{
    uint64_t version = progress_of(relay).version;
    bool ok = follow_status(relay, err);
    if (ok && progress_of(relay).version == version) {
        fa_relay_sleep(relay, FIRST_BACKOFF);
    }
    return ok;
}

/* If memory runs out, they count as different. */
static bool is_same_message(const ProtobufCMessage *a, const ProtobufCMessage *b)
{
    fa_digest digests[2];
    fa_error ignored;
    return fa_message_digest(a, &digests[0], &ignored) && fa_message_digest(b, &digests[1], &ignored) &&
           fa_digest_equal(digests[0], digests[1]);
}

static bool store_task(fa_relay *relay, const Fedagg__V1__Task *task, fa_error *err)
{
    Fedagg__V1__Config config = FEDAGG__V1__CONFIG__INIT;
    config.values = (void *)task->config; /* packed alike, whichever map's entries they are */
    config.n_values = task->n_config;
    Fedagg__V1__ReleaseRequest terms = FEDAGG__V1__RELEASE_REQUEST__INIT;
    terms.round = task->round;
    terms.config = &config;
    fa_stored_schedule schedule = *relay->schedule;
    bool is_same = schedule.task && schedule.rounds == task->rounds && !schedule.finished &&
                   is_same_message(&schedule.task->base, &terms.base);
    schedule.task = &terms;
    schedule.rounds = task->rounds;
    schedule.finished = false;
    return is_same || fa_relay_set_schedule(relay, schedule, err);
}

/* An admin can change --set or --rounds in an open round, and the site's next client must get what a client
 * of the parent would. Under a cohort, asking again would take back a place that the relay has lost by being
 * slow.
 */
static bool refresh_task(fa_relay *relay, uint64_t round, fa_error *err)
{
    if (relay->parent_has_cohort) {
        return true;
    }
    Fedagg__V1__WaitRequest request = FEDAGG__V1__WAIT_REQUEST__INIT;
    request.after_round = round - 1;
    request.no_wait = true;
    const Fedagg__V1__WaitResponse *answer = fa_parent_wait(&relay->parent, request, err);
    return answer && (answer->answer_case != FEDAGG__V1__WAIT_RESPONSE__ANSWER_TASK ||
                      answer->task->round != round || store_task(relay, answer->task, err));
}

/* The task is stored before its version is published, so that clients find the round open at once. */
static bool take_task(fa_relay *relay, const Fedagg__V1__Task *task, fa_error *err)
{
    if (relay->delivery.needs_place) {
        relay->delivery.needs_place = false;
        relay->delivery.retry_at = fa_now() + POLL_INTERVAL;
    }
    return store_task(relay, task, err) &&
           (task->round == progress_of(relay).version + 1 || follow_new_status(relay, err));
}

static bool take_answer(fa_relay *relay, const Fedagg__V1__WaitRequest *request,
                        const Fedagg__V1__WaitResponse *answer, fa_error *err)
{
    uint64_t round = progress_of(relay).version + 1;
    switch (answer->answer_case) {
    case FEDAGG__V1__WAIT_RESPONSE__ANSWER_TASK:
        return answer->task->round > request->after_round
                   ? take_task(relay, answer->task, err)
                   : fa_fail(err, FA_MALFORMED, "it gave a task for round %" PRIu64 " again",
                             answer->task->round);
    case FEDAGG__V1__WAIT_RESPONSE__ANSWER_RESEND:
        fa_log_limited(FA_LOG_WARNING, "the parent has lost the sum of round %" PRIu64 ": sending it again",
                       round);
        relay->delivery.fate = FA_SUM_UNANSWERED;
        return true;
    case FEDAGG__V1__WAIT_RESPONSE__ANSWER_HEARTBEAT:
        if (answer->heartbeat->open_round != round) {
            return follow_new_status(relay, err);
        }
        return request->after_round < round || request->pushed_round > 0 || refresh_task(relay, round, err);
    default:
        return follow_new_status(relay, err);
    }
}

static bool wait_for_parent(fa_relay *relay, fa_error *err)
{
    uint64_t round = progress_of(relay).version + 1;
    const Fedagg__V1__ReleaseRequest *task = relay->schedule->task;
    bool has_task = task && task->round >= round && !relay->delivery.needs_place;
    bool is_counted = relay->delivery.fate >= FA_SUM_COUNTED;
    fa_relay_set_state(relay, is_counted                               ? "awaiting_version"
                              : !has_task                              ? "awaiting_task"
                              : relay->delivery.fate == FA_SUM_REFUSED ? "sending"
                                                                       : "collecting");
    Fedagg__V1__WaitRequest request = FEDAGG__V1__WAIT_REQUEST__INIT;
    request.after_round = has_task ? round : round - 1;
    request.pushed_round = is_counted ? round : 0;
    request.at_most_ms = POLL_INTERVAL / FA_MILLISECOND;
    const Fedagg__V1__WaitResponse *answer = fa_parent_wait(&relay->parent, request, err);
    return answer && take_answer(relay, &request, answer, err);
}

/* ---- The loop */

/* An admin may yet extend the run. Only its status is asked for, which lets a parent exit when it is done. */
static bool poll_finished_parent(fa_relay *relay, fa_error *err)
{
    fa_relay_set_state(relay, "finished");
    fa_relay_note_error(relay, &relay->refusal, NULL);
    fa_error ignored;
    const Fedagg__V1__Status *parent =
        fa_relay_sleep(relay, POLL_INTERVAL) ? fa_parent_status(&relay->parent, &ignored) : NULL;
    return !parent || !is_same_run(relay, parent) || follow(relay, parent, err);
}

static bool step(fa_relay *relay, fa_error *err)
{
    if (!relay->slot->run) {
        return fa_relay_join(relay, err);
    }
    fa_model_requests_refuse(&relay->first_models,
                             &(fa_error){FA_BUSY, "the relay has just got a model; try again"});
    if (progress_of(relay).finished) {
        return fa_parent_expect_run(&relay->parent, relay->slot->state.run_id.text, err) &&
               poll_finished_parent(relay, err);
    }
    if (!relay->is_parent_checked && !check_parent(relay, err)) {
        return false;
    }
    if (progress_of(relay).finished) {
        return true;
    }
    return fa_delivery_is_due(relay) ? fa_delivery_send(relay, err) : wait_for_parent(relay, err);
}

/* Returns the next pause. */
static uint64_t back_off(fa_relay *relay, const fa_error *err, uint64_t backoff)
{
    fa_relay_note_error(relay, &relay->trouble, err);
    fa_relay_set_state(relay, "connecting");
    relay->is_parent_checked = false;
    fa_error unread;
    if (fa_relay_sleep(relay, backoff) && !fa_relay_reconnect(relay, &unread)) {
        fa_log_limited(FA_LOG_WARNING, "%s", unread.message);
    }
    return fa_min(2 * backoff, LONGEST_BACKOFF);
}

void *fa_upstream_worker_main(void *context)
{
    fa_relay *relay = context;
    relay->delivery.was_sent_before =
        relay->slot->run && relay->schedule->sealed_round > progress_of(relay).version;
    for (uint64_t backoff = FIRST_BACKOFF; fa_relay_sleep(relay, 0);) {
        fa_error err;
        if (step(relay, &err)) {
            fa_relay_note_error(relay, &relay->trouble, NULL);
            backoff = FIRST_BACKOFF;
        } else if (!fa_relay_was_interrupted(relay, &err)) {
            backoff = back_off(relay, &err, backoff);
        }
    }
    return NULL;
}
