#include "server/round/secure/requests.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

#include "server/round/secure/phases.h"
#include "server/round/secure/sites.h"

/* Any of these may be NULL. */
typedef struct {
    fa_secure_site *site;
    fa_group *group;
    fa_group_member *member;
} sender;

static bool names_attempt(const fa_groups_event *event)
{
    return event->kind == FA_GROUPS_MESSAGE || event->kind == FA_GROUPS_UPLOAD_PROGRESS ||
           event->kind == FA_GROUPS_UPLOAD_SUBMIT || (event->kind == FA_GROUPS_LEAVE && event->attempt != 0);
}

/* An event that names another attempt than the site's own finds nothing. */
static sender find_sender(const fa_groups *groups, const fa_groups_event *event)
{
    fa_secure_site *site = fa_map_get(&groups->sites, event->client);
    fa_group *group = site ? site->group : NULL;
    if (names_attempt(event) && (!group || group->attempt != event->attempt)) {
        return (sender){0};
    }
    return (sender){site, group, group ? fa_group_find(group, event->client) : NULL};
}

/* ---- Steps */

static bool take_ready(fa_groups *groups, sender from, const fa_groups_event *event, fa_error *err)
{
    if (!from.site && !fa_sites_are_complete(groups, groups->elapsed)) {
        fa_secure_site *site =
            fa_check_client_name(event->client, err) ? fa_sites_add(groups, event->client, err) : NULL;
        if (!site) {
            return false;
        }
        site->ready_id = event->ready_id;
        fa_sites_enqueue(groups, site);
    } else if (from.site && !event->is_repeat) {
        from.site->ready_id = event->ready_id;
        if (from.member && from.member->ready_id != event->ready_id) {
            fa_group_drop(from.group, from.member);
        }
    }
    return true;
}

/* A signature may differ each time that it is made, so any confirmation stands for the first. */
static bool check_resent(const fa_group_member *member, const fa_groups_event *event, fa_error *err)
{
    fa_group_message kept = member->messages[event->phase];
    bool is_same =
        kept.size == 0 || event->phase == FA_GROUP_CONFIRM ||
        (kept.size == event->message.size && memcmp(kept.data, event->message.data, kept.size) == 0);
    return is_same || fa_fail(err, FA_MALFORMED, "'%s' has sent a different message in the %s phase",
                              member->name, fa_group_phase_name(event->phase));
}

static bool take_message(sender from, const fa_groups_event *event, fa_error *err)
{
    assert(event->phase <= FA_GROUP_UNMASK);
    if (!from.member || from.member->has_dropped || event->phase < from.group->phase) {
        return !from.member || check_resent(from.member, event, err);
    }
    if (event->phase > from.group->phase) {
        return fa_fail(
            err, FA_MALFORMED, "group %" PRIu64 " is in the %s phase, and has not reached the %s phase",
            from.group->number, fa_group_phase_name(from.group->phase), fa_group_phase_name(event->phase));
    }
    if (from.member->answered[event->phase]) {
        return check_resent(from.member, event, err);
    }
    if (event->phase == FA_GROUP_UPLOAD) {
        return from.member->is_storing ||
               fa_fail(err, FA_INCOMPLETE, "the daemon has no masked upload from '%s'", event->client);
    }
    return fa_member_answer(from.member, event->phase, event->message, err);
}

static void take_leave(fa_groups *groups, sender from)
{
    if (from.member) {
        fa_group_drop(from.group, from.member);
    } else if (from.site) {
        fa_sites_dequeue(groups, from.site);
    }
}

static bool take_abstainer(fa_groups *groups, sender from, const char *name, fa_error *err)
{
    from.site = fa_sites_add(groups, name, err);
    if (from.site) {
        from.site->has_abstained = true;
        take_leave(groups, from);
    }
    return from.site != NULL;
}

/* ---- Uploads */

static bool check_upload(sender from, const char *name, fa_error *err)
{
    if (!from.member) {
        return fa_fail(err, FA_NOT_SELECTED,
                       "'%s' is in no group with the attempt that its masked upload names", name);
    }
    if (from.member->answered[FA_GROUP_UPLOAD]) {
        return fa_fail(err, FA_ALREADY_COUNTED, "'%s' has made its masked upload for this round", name);
    }
    if (from.group->phase == FA_GROUP_FAILED) {
        return fa_fail(err, FA_NOT_SELECTED, "group %" PRIu64 " has failed: %s", from.group->number,
                       from.group->reason);
    }
    if (from.member->has_dropped) {
        return fa_fail(err, FA_NOT_SELECTED, "'%s' has dropped out of group %" PRIu64, name,
                       from.group->number);
    }
    return (from.group->phase == FA_GROUP_UPLOAD && fa_group_is_stored(from.group)) ||
           fa_fail(err, FA_MALFORMED, "group %" PRIu64 " has not reached the upload phase",
                   from.group->number);
}

static bool take_upload(fa_groups *groups, sender from, const fa_groups_event *event, fa_error *err)
{
    if (!check_upload(from, event->client, err)) {
        return false;
    }
    fa_group_member *member = from.member;
    if (event->kind == FA_GROUPS_UPLOAD_SUBMIT) {
        if (member->is_storing) {
            return fa_fail(err, FA_BUSY, "an upload from '%s' is being stored", event->client);
        }
        member->is_storing = true;
    } else if (event->bytes >= member->uploaded_bytes + FA_UPLOAD_PROGRESS_BYTES) {
        member->uploaded_bytes = event->bytes;
        groups->progress_at = groups->elapsed;
    }
    return true;
}

static void settle_upload(fa_groups *groups, sender from, bool is_stored)
{
    if (!from.member) {
        return;
    }
    from.member->is_storing = false;
    if (is_stored && from.group->phase == FA_GROUP_UPLOAD &&
        fa_member_qualifies(from.member, FA_GROUP_UPLOAD)) {
        from.member->answered[FA_GROUP_UPLOAD] = true;
        groups->progress_at = groups->elapsed;
    }
}

static bool take(fa_groups *groups, sender from, const fa_groups_event *event, fa_error *err)
{
    switch (event->kind) {
    case FA_GROUPS_READY:
        return take_ready(groups, from, event, err);
    case FA_GROUPS_MESSAGE:
        return take_message(from, event, err);
    case FA_GROUPS_LEAVE:
        take_leave(groups, from);
        return true;
    case FA_GROUPS_UPLOAD_PROGRESS:
    case FA_GROUPS_UPLOAD_SUBMIT:
        return take_upload(groups, from, event, err);
    default:
        if (event->kind == FA_GROUPS_ABSTAIN || event->abstains) {
            return take_abstainer(groups, from, event->client, err);
        }
        settle_upload(groups, from, event->kind != FA_GROUPS_UPLOAD_LOST);
        return true;
    }
}

/* A site may have an older call that still waits, whose answer this event changes. */
bool fa_request_apply(fa_groups *groups, const fa_groups_event *event, fa_groups_actions *actions,
                      fa_error *err)
{
    sender from = find_sender(groups, event);
    bool had_dropped = from.member && from.member->has_dropped;
    bool is_replaced = from.site && from.site->is_queued && event->kind == FA_GROUPS_READY &&
                       !event->is_repeat && from.site->ready_id != event->ready_id;
    bool is_taken = take(groups, from, event, err);
    actions->moved = is_replaced || (from.member && from.member->has_dropped != had_dropped) ||
                     event->kind == FA_GROUPS_UPLOAD_LOST || (event->kind == FA_GROUPS_ABSTAIN && from.site);
    return is_taken;
}

/* ---- Answers */

static fa_groups_verdict because(fa_groups_verdict verdict, const char *reason, fa_groups_actions *actions)
{
    actions->reason = reason;
    return verdict;
}

static const char SUPERSEDED[] = "the site has started again since this call";

static fa_groups_verdict answer_dropout(sender from, bool is_ready, fa_groups_actions *actions)
{
    static const char reason[] = "the site left its group, or missed a deadline";
    if (from.group->phase >= FA_GROUP_UPLOAD) {
        return because(FA_GROUPS_LEFT_OUT, reason, actions);
    }
    /* It gets another chance only if the attempt fails. */
    return is_ready ? FA_GROUPS_WAIT : because(FA_GROUPS_START_AGAIN, reason, actions);
}

static fa_groups_verdict answer_member(sender from, const fa_groups_event *event, fa_groups_actions *actions)
{
    const fa_group *group = from.group;
    const fa_group_member *member = from.member;
    bool is_ready = event->kind == FA_GROUPS_READY;
    if (!fa_group_is_stored(group) || member->is_storing) {
        return FA_GROUPS_WAIT;
    }
    if (group->phase == FA_GROUP_FAILED) {
        return because(FA_GROUPS_LEFT_OUT, group->reason, actions);
    }
    if (member->has_dropped && !member->answered[FA_GROUP_UPLOAD]) {
        return answer_dropout(from, is_ready, actions);
    }
    if (member->has_dropped || group->phase >= FA_GROUP_SUMMING) {
        return group->phase == FA_GROUP_SUMMED ? FA_GROUPS_COUNTED : FA_GROUPS_WAIT;
    }
    if (is_ready) {
        return member->ready_id == event->ready_id ? FA_GROUPS_PROCEED
                                                   : because(FA_GROUPS_START_AGAIN, SUPERSEDED, actions);
    }
    bool has_shares = event->phase != FA_GROUP_SHARE || group->phase == FA_GROUP_UPLOAD;
    return group->phase > event->phase && has_shares ? FA_GROUPS_PROCEED : FA_GROUPS_WAIT;
}

/* A site beyond the round's size waits for as long as a retry might need it. */
static fa_groups_verdict answer_ready(const fa_groups *groups, const fa_secure_site *site,
                                      const fa_groups_event *event, fa_groups_actions *actions)
{
    if (site) {
        return site->ready_id == event->ready_id ? FA_GROUPS_WAIT
                                                 : because(FA_GROUPS_START_AGAIN, SUPERSEDED, actions);
    }
    return fa_sites_are_final(groups)
               ? because(FA_GROUPS_LEFT_OUT, "the round's groups formed without this site", actions)
               : FA_GROUPS_WAIT;
}

static const char *why_attempt_is_over(const fa_groups *groups, uint64_t attempt)
{
    for (size_t i = 0; i < groups->group_count; i++) {
        if (groups->groups[i]->attempt == attempt && groups->groups[i]->may_retry) {
            return groups->groups[i]->reason;
        }
    }
    return "the site is not in that attempt, or the attempt is over";
}

void fa_request_answer(const fa_groups *groups, const fa_groups_event *event, fa_groups_actions *actions)
{
    sender from = find_sender(groups, event);
    actions->group = from.group;
    actions->member = from.member;
    bool is_survivor = from.member && from.member->answered[FA_GROUP_UPLOAD];
    if (from.site && from.site->has_abstained && !is_survivor) {
        actions->verdict = because(FA_GROUPS_LEFT_OUT, "the site has abstained from this round", actions);
    } else if (from.member) {
        actions->verdict = answer_member(from, event, actions);
    } else if (event->kind == FA_GROUPS_READY) {
        actions->verdict = answer_ready(groups, from.site, event, actions);
    } else {
        actions->verdict =
            because(FA_GROUPS_START_AGAIN, why_attempt_is_over(groups, event->attempt), actions);
    }
}
