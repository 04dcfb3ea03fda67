#include "server/round/secure/groups.h"

#include <stdlib.h>

#include "core/checked.h"
#include "core/clock.h"
#include "server/round/secure/phases.h"
#include "server/round/secure/requests.h"
#include "server/round/secure/restore.h"
#include "server/round/secure/sites.h"

void fa_groups_init(fa_groups *groups, const fa_groups_rules *rules)
{
    *groups = (fa_groups){.rules = *rules};
    TAILQ_INIT(&groups->queue);
}

void fa_groups_clear(fa_groups *groups)
{
    for (size_t i = 0; i < groups->sites.capacity; i++) {
        if (groups->sites.slots[i].key) {
            free(groups->sites.slots[i].pointer);
        }
    }
    fa_map_clear(&groups->sites);
    for (size_t i = 0; i < groups->group_count; i++) {
        fa_group_clear(groups->groups[i]);
        free(groups->groups[i]);
    }
    free(groups->groups);
    *groups = (fa_groups){0};
}

static fa_group *group_of(const fa_groups *groups, const char *client)
{
    const fa_secure_site *site = fa_map_get(&groups->sites, client);
    return site ? site->group : NULL;
}

const fa_group *fa_groups_of(const fa_groups *groups, const char *client)
{
    return group_of(groups, client);
}

uint64_t fa_groups_elapsed(const fa_groups *groups, uint64_t now)
{
    return groups->elapsed + (groups->ticking ? now - groups->elapsed_at : 0);
}

bool fa_groups_has_room(const fa_groups *groups, uint64_t now)
{
    return !fa_sites_are_complete(groups, fa_groups_elapsed(groups, now));
}

/* ---- What follows each event. From here on, the time is `groups->elapsed`. */

static bool is_frozen(const fa_groups *groups)
{
    return groups->has_closed || (groups->paused && !groups->is_told_to_close);
}

/* Returns 0 if it has none. Uploads may queue for the daemon's memory, or for a process that serves several
 * names, so the progress of any of them puts off every group's deadline. */
static uint64_t deadline_of(const fa_groups *groups, const fa_group *group)
{
    if (group->phase > FA_GROUP_UNMASK || !fa_group_is_stored(group)) {
        return 0;
    }
    uint64_t progress_at = group->phase == FA_GROUP_UPLOAD ? groups->progress_at : 0;
    return fa_max(group->began_at, progress_at) + groups->rules.phase_timeout;
}

/* `touched` is the group that the event may have changed. With `reviews_all`, any may have changed. */
static void review_groups(fa_groups *groups, const fa_group *touched, bool reviews_all,
                          fa_groups_actions *actions)
{
    for (size_t i = 0; i < groups->group_count; i++) {
        fa_group *group = groups->groups[i];
        uint64_t deadline = deadline_of(groups, group), revision = group->revision;
        bool is_late = deadline > 0 && groups->elapsed >= deadline;
        if (is_late || reviews_all || group == touched) {
            fa_group_review(group, is_late, groups->elapsed);
        }
        actions->store |= group->revision != revision;
        actions->sum |= group->revision != revision && group->phase == FA_GROUP_SUMMING;
    }
}

static void wake_at(const fa_groups *groups, uint64_t time, fa_groups_actions *actions)
{
    if (time > groups->elapsed && groups->ticking) {
        uint64_t delay = time - groups->elapsed;
        actions->alarm = actions->alarm > 0 ? fa_min(actions->alarm, delay) : delay;
    }
}

static void form_groups(fa_groups *groups, fa_groups_actions *actions)
{
    uint64_t ready = groups->ready;
    fa_error ignored;
    if (!fa_groups_form(groups, groups->elapsed, &ignored)) {
        wake_at(groups, groups->elapsed + FA_SECOND, actions);
    }
    actions->store |= groups->ready < ready;
}

static void review_round(fa_groups *groups, fa_groups_actions *actions)
{
    form_groups(groups, actions);
    bool have_ended = groups->ready == 0;
    for (size_t i = 0; i < groups->group_count; i++) {
        have_ended &= fa_group_has_ended(groups->groups[i]) && fa_group_is_stored(groups->groups[i]);
        wake_at(groups, deadline_of(groups, groups->groups[i]), actions);
    }
    if (!fa_sites_are_complete(groups, groups->elapsed)) {
        uint64_t due = fa_max(groups->rules.timeout, fa_sites_awaited_until(groups));
        wake_at(groups, due, actions);
        actions->overdue = groups->ticking && groups->elapsed >= due && !groups->reported_overdue;
        groups->reported_overdue |= actions->overdue;
    } else if (have_ended) {
        actions->close = actions->moved = groups->has_closed = true;
        groups->ticking = false;
    }
}

static void review(fa_groups *groups, const fa_groups_event *event, fa_groups_actions *actions)
{
    groups->ticking = !is_frozen(groups) && groups->sites.count + groups->group_count > 0;
    review_groups(groups, event->client ? group_of(groups, event->client) : NULL,
                  event->kind == FA_GROUPS_TICK, actions);
    if (!is_frozen(groups)) {
        review_round(groups, actions);
    }
    /* Each of these changes the answer to a site that has no place. */
    bool is_complete = fa_sites_are_complete(groups, groups->elapsed);
    bool is_final = fa_sites_are_final(groups);
    actions->moved |= (groups->was_complete && !is_complete) || (is_final && !groups->was_final);
    groups->was_complete = is_complete;
    groups->was_final = is_final;
}

/* ---- Events from the run */

static fa_group *find_group(const fa_groups *groups, uint64_t number)
{
    for (size_t i = 0; i < groups->group_count; i++) {
        if (groups->groups[i]->number == number) {
            return groups->groups[i];
        }
    }
    return NULL;
}

/* An attempt gives its places back only now, so that no site is ever in two stored groups. */
static void mark_stored(fa_groups *groups, const fa_groups_event *event, fa_groups_actions *actions)
{
    fa_group *group = find_group(groups, event->number);
    if (!group || fa_group_is_stored(group) || event->revision != group->revision) {
        return;
    }
    group->stored_revision = group->revision;
    group->began_at = groups->elapsed;
    if (group->may_retry) {
        fa_sites_release(groups, group);
    }
    actions->moved = true;
}

static void mark_summed(fa_groups *groups, uint64_t number, fa_groups_actions *actions)
{
    fa_group *group = find_group(groups, number);
    if (group && group->phase == FA_GROUP_SUMMING) {
        fa_group_enter(group, FA_GROUP_SUMMED, groups->elapsed);
        actions->store = true;
    }
}

static void fail_groups(fa_groups *groups, const fa_groups_event *event, fa_groups_actions *actions)
{
    for (size_t i = 0; i < groups->group_count; i++) {
        fa_group *group = groups->groups[i];
        if (!fa_group_has_ended(group) && (event->number == 0 || event->number == group->number)) {
            fa_group_fail(group, event->reason, false, groups->elapsed);
            actions->store = true;
        }
    }
    while (event->number == 0 && groups->ready > 0) {
        fa_sites_dequeue(groups, TAILQ_FIRST(&groups->queue));
        actions->moved = true;
    }
}

/* Sites that have been left out will not come back, so a round that has turned any away keeps its size. */
static void configure(fa_groups *groups, const fa_groups_event *event, fa_groups_actions *actions)
{
    if (!fa_sites_are_final(groups)) {
        groups->rules.clients_per_round = event->clients_per_round;
        groups->rules.min_clients = event->min_clients;
        groups->rules.timeout = event->timeout;
        actions->moved = true;
    }
}

/* Returns false to refuse the event. */
static bool apply(fa_groups *groups, const fa_groups_event *event, fa_groups_actions *actions, fa_error *err)
{
    switch (event->kind) {
    case FA_GROUPS_TICK:
        return true;
    case FA_GROUPS_STORED:
        mark_stored(groups, event, actions);
        return true;
    case FA_GROUPS_SUMMED:
        mark_summed(groups, event->number, actions);
        return true;
    case FA_GROUPS_FAIL:
        fail_groups(groups, event, actions);
        return true;
    case FA_GROUPS_CONFIGURE:
        configure(groups, event, actions);
        return true;
    case FA_GROUPS_PAUSE:
    case FA_GROUPS_RESUME:
        groups->paused = event->kind == FA_GROUPS_PAUSE;
        return true;
    case FA_GROUPS_CLOSE:
        actions->moved = groups->is_told_to_close = true;
        return true;
    case FA_GROUPS_RESTORE_GROUP:
        actions->sum = event->group->phase == FA_GROUP_SUMMING;
        return fa_groups_restore(groups, event->group, err);
    default:
        return fa_request_apply(groups, event, actions, err);
    }
}

fa_groups_actions fa_groups_step(fa_groups *groups, const fa_groups_event *event, fa_error *err)
{
    fa_groups_actions actions = {0};
    groups->elapsed = fa_groups_elapsed(groups, event->now);
    groups->elapsed_at = event->now;
    bool is_refused = !apply(groups, event, &actions, err);
    if (event->kind < FA_GROUPS_RESTORE_GROUP) {
        review(groups, event, &actions);
    }
    if (is_refused) {
        actions.verdict = FA_GROUPS_REFUSE;
    } else if (event->kind <= FA_GROUPS_LEAVE) {
        fa_request_answer(groups, event, &actions);
    }
    return actions;
}
