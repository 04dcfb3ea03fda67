/* The secure collection. The round still takes and stores each update, but its groups decide who may upload,
 * and when it closes. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "core/clock.h"
#include "core/grow.h"
#include "rpc/message.h"
#include "server/run/secure/internal.h"
#include "server/run/secure/terms.h"
#include "server/store/secure_files.h"

fa_groups_actions fa_secure_send(fa_run *run, fa_secure_round *round, fa_groups_event event, fa_error *err)
{
    fa_secure *self = fa_secure_of(run);
    event.now = fa_now();
    fa_groups_actions actions = fa_groups_step(&round->groups, &event, err);
    if (round != self->round) {
        return actions;
    }
    uint64_t tick_at = actions.alarm > 0 ? event.now + actions.alarm + FA_MILLISECOND : FA_NO_DEADLINE;
    if (actions.store || actions.sum || actions.close || tick_at < self->tick_at) {
        fa_worker_wake(&self->worker);
    }
    self->tick_at = tick_at;
    if (actions.overdue) {
        fa_log_groups_overdue(round->number, &round->groups);
    }
    if (actions.moved) {
        fa_slot_announce(run->slot);
    }
    return actions;
}

static void tell_groups(fa_run *run, fa_groups_event event)
{
    fa_secure_send(run, fa_secure_of(run)->round, event, NULL);
}

/* ---- One round after another */

static void drop_unmasked(fa_secure_round *round)
{
    while (round->unmasked_count > 0) {
        fa_secrets_clear(&round->unmasked[--round->unmasked_count]);
    }
    free(round->unmasked);
    round->unmasked = NULL;
}

static void clear_round(fa_secure_round *round)
{
    drop_unmasked(round);
    fa_groups_clear(&round->groups);
    fedagg__v1__task__free_unpacked(round->task, NULL);
    free(round->check_sums);
    *round = (fa_secure_round){0};
}

static void begin_round(fa_run *run)
{
    fa_secure *self = fa_secure_of(run);
    fa_secure_round *round = self->previous;
    self->previous = self->round;
    self->round = round;
    drop_unmasked(self->previous);
    clear_round(round);
    round->number = run->round.version + 1;
    const fa_round_rules *limits = &run->round.rules;
    fa_groups_rules rules = {limits->clients_per_round, limits->min_clients, limits->timeout,
                             run->options.aggregate.secure.timeout};
    fa_digest seed = fa_digest_of((uint64_t[]){self->seed, round->number}, 2 * sizeof(uint64_t));
    memcpy(&rules.seed, seed.bytes, sizeof rules.seed);
    fa_groups_init(&round->groups, &rules);
    if (run->round.paused) {
        tell_groups(run, (fa_groups_event){FA_GROUPS_PAUSE});
    }
    fa_worker_wake(&self->worker);
}

/* No start will look at this round's groups again, so they count as stored. */
static void end_round(fa_run *run)
{
    const fa_groups *groups = &fa_secure_of(run)->round->groups;
    tell_groups(run, (fa_groups_event){FA_GROUPS_FAIL, .reason = "the round was discarded"});
    tell_groups(run, (fa_groups_event){FA_GROUPS_CLOSE});
    for (size_t i = 0; i < groups->group_count; i++) {
        const fa_group *group = groups->groups[i];
        tell_groups(
            run, (fa_groups_event){FA_GROUPS_STORED, .number = group->number, .revision = group->revision});
    }
}

/* ---- Updates */

static fa_round_verdict admit(fa_run *run, const fa_update_meta *meta, uint64_t received, fa_error *err)
{
    fa_secure_round *round = fa_secure_of(run)->round;
    const fa_groups *groups = &round->groups;
    if (meta->attempt == 0) {
        bool has_place = fa_map_get(&groups->sites, meta->client) || fa_groups_has_room(groups, fa_now());
        return has_place ? FA_PROCEED : FA_WAIT;
    }
    fa_groups_event progress = {FA_GROUPS_UPLOAD_PROGRESS, .client = meta->client, .attempt = meta->attempt,
                                .bytes = received};
    if (fa_secure_send(run, round, progress, err).verdict == FA_GROUPS_REFUSE) {
        return FA_REFUSE;
    }
    double weight = fa_member_advert(fa_group_find(fa_groups_of(groups, meta->client), meta->client)).weight;
    if (meta->weight != weight) {
        fa_fail(err, FA_BAD_WEIGHT, "'%s' advertised a weight of %.17g, but its upload has %.17g",
                meta->client, weight, meta->weight);
        return FA_REFUSE;
    }
    /* Its group needs it, even if its place in the cohort ran out while it waited for the group. */
    fa_cohort *cohort = &run->admission.cohort;
    return fa_cohort_lets_count(cohort, meta->client) || fa_admission_is_blocked(run, meta->client) ||
                   fa_cohort_restore(cohort, meta->client, FA_PLACE_SENDING, fa_now(), err)
               ? FA_PROCEED
               : FA_REFUSE;
}

static bool reserve_check_sum(fa_secure_round *round, const char *client, fa_error *err)
{
    const fa_group *group = fa_groups_of(&round->groups, client);
    if (!group || group->number < round->check_sum_count) {
        return true;
    }
    if (!FA_RESIZE(round->check_sums, group->number + 1, err)) {
        return false;
    }
    while (round->check_sum_count <= group->number) {
        round->check_sums[round->check_sum_count++] = 0;
    }
    return true;
}

static bool take_submitted(fa_run *run, const fa_update_meta *meta, fa_error *err)
{
    fa_secure_round *round = fa_secure_of(run)->round;
    fa_groups_event submit = {FA_GROUPS_UPLOAD_SUBMIT, .client = meta->client, .attempt = meta->attempt};
    return meta->attempt == 0 || (reserve_check_sum(round, meta->client, err) &&
                                  fa_secure_send(run, round, submit, err).verdict != FA_GROUPS_REFUSE);
}

static bool take_stored(fa_run *run, const fa_update_meta *meta, bool is_restored, fa_error *err)
{
    fa_secure_round *round = fa_secure_of(run)->round;
    const fa_group *group = fa_groups_of(&round->groups, meta->client);
    bool abstains = meta->attempt == 0;
    if (!abstains && !(group && group->attempt == meta->attempt)) {
        return true; /* a start with --durability round has let its group go */
    }
    if (!abstains) {
        round->check_sums[group->number] += meta->check_word;
    }
    fa_groups_event_kind kind = is_restored ? FA_GROUPS_RESTORE_UPDATE
                                : abstains  ? FA_GROUPS_ABSTAIN
                                            : FA_GROUPS_UPLOAD_STORED;
    fa_groups_event stored = {kind, .client = meta->client, .abstains = abstains};
    return fa_secure_send(run, round, stored, err).verdict != FA_GROUPS_REFUSE;
}

/* The updates of closed rounds are restored too, and so are those of a round that is being counted again. */
static bool take_restored(fa_run *run, const fa_update_meta *meta, fa_error *err)
{
    fa_secure_round *round = fa_secure_of(run)->round;
    return meta->round != round->number || run->round.state == FA_ROUND_PUBLISHING ||
           (reserve_check_sum(round, meta->client, err) && take_stored(run, meta, true, err));
}

/* ---- The round's other events */

/* A blocked site whose upload has been stored counts, as a plain update would. */
static void remove_if_blocked(fa_run *run, const char *client)
{
    fa_error never;
    if (client && fa_admission_is_blocked(run, client) &&
        !fa_round_receipt(&run->round, client, run->round.version + 1)) {
        fa_secure_send(run, fa_secure_of(run)->round, (fa_groups_event){FA_GROUPS_LEAVE, .client = client},
                       &never);
    }
}

/* The worker does not close the round during a pause. */
static void wake_if_ended(fa_run *run)
{
    fa_secure *self = fa_secure_of(run);
    if (self->round->groups.has_closed) {
        fa_worker_wake(&self->worker);
    }
}

static void follow(fa_run *run, const fa_round_event *event)
{
    fa_error ignored; /* without memory for an abstainer, the round waits for its timeout */
    switch (event->kind) {
    case FA_EVENT_STORED:
        take_stored(run, event->meta, false, &ignored);
        break;
    case FA_EVENT_LOST:
        tell_groups(run, (fa_groups_event){FA_GROUPS_UPLOAD_LOST, .client = event->meta->client});
        break;
    case FA_EVENT_PAUSE:
    case FA_EVENT_RESUME:
        tell_groups(run, (fa_groups_event){run->round.paused ? FA_GROUPS_PAUSE : FA_GROUPS_RESUME});
        wake_if_ended(run);
        break;
    case FA_EVENT_CONFIGURE:
        tell_groups(run, (fa_groups_event){FA_GROUPS_CONFIGURE, .clients_per_round = event->clients_per_round,
                                           .min_clients = event->min_clients, .timeout = event->timeout});
        break;
    case FA_EVENT_CLOSE:
    case FA_EVENT_SET_ENDING:
        tell_groups(run, (fa_groups_event){FA_GROUPS_CLOSE});
        wake_if_ended(run);
        break;
    case FA_EVENT_EXCUSE:
        remove_if_blocked(run, event->client);
        break;
    case FA_EVENT_SET_LENGTH:
        fa_worker_wake(&fa_secure_of(run)->worker); /* a run that had finished may have a round again */
        break;
    case FA_EVENT_PUBLISHED:
        end_round(run);
        begin_round(run);
        break;
    default:
        break;
    }
}

static bool observe(fa_run *run, const fa_round_event *event, fa_error *err)
{
    if (event->kind == FA_EVENT_SUBMIT) {
        return take_submitted(run, event->meta, err);
    }
    if (event->kind == FA_EVENT_RESTORE_UPDATE) {
        return take_restored(run, event->meta, err);
    }
    follow(run, event);
    return true;
}

static uint64_t count_promised(const fa_run *run)
{
    const fa_groups *groups = &fa_secure_of(run)->round->groups;
    uint64_t count = groups->ready;
    for (size_t i = 0; i < groups->group_count; i++) {
        count += groups->groups[i]->phase == FA_GROUP_FAILED ? 0 : groups->groups[i]->member_count;
    }
    return count;
}

static bool check_close(const fa_run *run, fa_error *err)
{
    const fa_secure_round *round = fa_secure_of(run)->round;
    const fa_groups *groups = &round->groups;
    bool has_group = groups->ready >= FA_GROUP_MIN;
    for (size_t i = 0; i < groups->group_count; i++) {
        has_group |= !groups->groups[i]->may_retry;
    }
    return has_group || run->round.tally.accepted > 0 ||
           fa_fail(err, FA_INVALID,
                   "round %" PRIu64 " has no group yet, and only %" PRIu64 " of the %d sites that one needs",
                   round->number, groups->ready, FA_GROUP_MIN);
}

/* ---- The task */

bool fa_secure_complete_basis(fa_secure_round *round, fa_error *err)
{
    if (round->has_basis || !round->task || !round->has_version) {
        return true;
    }
    round->has_basis = fa_secure_basis_of(round->task, &round->version, &round->basis, err);
    return round->has_basis;
}

static bool complete_task(fa_run *run, Fedagg__V1__Task *task, bool trains, fa_error *err)
{
    fa_secure *self = fa_secure_of(run);
    fa_secure_round *round = self->round;
    task->secure = &self->terms;
    if (!trains || task->round != round->number) {
        return true;
    }
    if (!round->task) {
        round->task = fa_message_copy(&task->base, err);
        fa_worker_wake(&self->worker);
    }
    if (round->task) {
        task->rounds = round->task->rounds;
        task->n_config = round->task->n_config;
        task->config = round->task->config;
        task->secure = round->task->secure;
    }
    return round->task != NULL;
}

/* ---- Starting and stopping */

static bool restore_group(void *context, const fa_group *group, fa_error *err)
{
    fa_run *run = context;
    fa_groups_event restore = {FA_GROUPS_RESTORE_GROUP, .group = group};
    return fa_secure_send(run, fa_secure_of(run)->round, restore, err).verdict != FA_GROUPS_REFUSE &&
           fa_secure_check_stored(group, err);
}

/* A site whose delta is out of range holds the round up, so a new --secure-range applies at once, unless a
 * group has formed under the old one. */
static bool restore_task(fa_secure *self, const fa_state *state, fa_error *err)
{
    fa_secure_round *round = self->round;
    bool has_groups = round->groups.group_count > 0;
    round->task = fa_secure_task_load(state, round->number, err);
    if (!round->task) {
        return err->code == FA_NOT_FOUND && !has_groups;
    }
    round->is_task_stored = has_groups || round->task->secure->range == self->terms.range;
    if (!round->is_task_stored) {
        round->task->secure->range = self->terms.range;
    }
    return true;
}

static bool load(fa_run *run, fa_error *err)
{
    fa_secure *self = run->collection_state = calloc(1, sizeof *self);
    if (!self) {
        return fa_fail_memory(err);
    }
    fa_worker_init(&self->worker);
    self->round = &self->rounds[0];
    self->previous = &self->rounds[1];
    self->terms = fa_secure_terms_of(&run->options.aggregate);
    if (!fa_secure_random(&self->seed, sizeof self->seed, err)) {
        return false;
    }
    begin_round(run);
    const fa_state *state = &run->slot->state;
    return fa_groups_load(state, self->round->number, restore_group, run, err) &&
           restore_task(self, state, err);
}

static bool start(fa_run *run, fa_error *err)
{
    return fa_worker_start(&fa_secure_of(run)->worker, "fedagg-secure", fa_secure_worker_step, run, err);
}

static void stop(fa_run *run)
{
    fa_secure *self = fa_secure_of(run);
    if (self) {
        self->stopping = true;
        fa_worker_stop(&self->worker);
    }
}

static void clear(fa_run *run)
{
    fa_secure *self = fa_secure_of(run);
    if (self) {
        clear_round(self->round);
        clear_round(self->previous);
        fa_version_hasher_clear(&self->hasher);
        fa_group_summaries_clear(&self->summaries);
        free(self);
    }
}

const fa_collection fa_secure_collection = {.has_groups = true,
                                            .load = load,
                                            .start = start,
                                            .stop = stop,
                                            .clear = clear,
                                            .admit = admit,
                                            .observe = observe,
                                            .complete_task = complete_task,
                                            .count_promised = count_promised,
                                            .check_close = check_close,
                                            .describe_status = fa_secure_describe_status,
                                            .describe_round = fa_secure_describe_round,
                                            .finish = fa_secure_finish};
