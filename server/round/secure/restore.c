#include "server/round/secure/restore.h"

#include <inttypes.h>
#include <string.h>

#include "core/checked.h"
#include "server/round/secure/phases.h"
#include "server/round/secure/sites.h"

/* A member that has not dropped out has answered in each phase that waited for it. */
static bool fits_phase(const fa_group *group, const fa_group_member *member)
{
    bool fits = true;
    for (fa_group_phase phase = 0; phase <= FA_GROUP_UNMASK; phase++) {
        bool has_passed = phase < group->phase && group->phase != FA_GROUP_FAILED;
        fits &= member->answered[phase] ? phase <= group->phase && fa_member_qualifies(member, phase)
                                        : member->has_dropped || !has_passed || phase > FA_GROUP_UPLOAD;
    }
    return fits;
}

static bool check_members(const fa_groups *groups, const fa_group *group, fa_error *err)
{
    for (size_t i = 0; i < group->member_count; i++) {
        const fa_group_member *member = &group->members[i];
        if (!memchr(member->name, '\0', sizeof member->name) || !fa_check_client_name(member->name, err) ||
            (i > 0 && strcmp(member[-1].name, member->name) >= 0)) {
            return fa_fail(err, FA_CORRUPT, "its members' names are not valid, or not in order");
        }
        if (!fits_phase(group, member)) {
            return fa_fail(err, FA_CORRUPT, "the answers of '%s' do not fit its phase", member->name);
        }
        if (!group->may_retry && fa_map_get(&groups->sites, member->name)) {
            return fa_fail(err, FA_CORRUPT, "'%s' is in another group too", member->name);
        }
    }
    return true;
}

static bool check_quorums(const fa_group *group, fa_error *err)
{
    fa_group numbered = *group;
    numbered.threshold = fa_secure_threshold(fa_group_answers(group, FA_GROUP_ADVERTISE, NULL));
    size_t passed = group->phase == FA_GROUP_FAILED ? 0 : fa_min(group->phase, FA_GROUP_STEPS);
    for (fa_group_phase phase = 0; phase < passed; phase++) {
        if (fa_group_answers(group, phase, NULL) < fa_group_quorum(&numbered, phase)) {
            return fa_fail(err, FA_CORRUPT, "too few sites answered in the %s phase",
                           fa_group_phase_name(phase));
        }
    }
    return true;
}

static bool check_group(const fa_groups *groups, const fa_group *group, fa_error *err)
{
    uint64_t last = groups->group_count > 0 ? groups->groups[groups->group_count - 1]->number : 0;
    bool has_failed = group->phase == FA_GROUP_FAILED;
    if (group->number <= last || group->number > UINT32_MAX || group->attempt == 0 || group->attempts == 0 ||
        group->attempts > FA_GROUP_ATTEMPTS || group->elapsed > INT64_MAX) {
        return fa_fail(err, FA_CORRUPT, "its number, attempt or time is not valid");
    }
    if (group->phase > FA_GROUP_FAILED ||
        (group->may_retry && (!has_failed || group->attempts == FA_GROUP_ATTEMPTS)) ||
        !memchr(group->reason, '\0', sizeof group->reason)) {
        return fa_fail(err, FA_CORRUPT, "its phase is not valid");
    }
    if (group->member_count < (has_failed ? 1 : FA_GROUP_MIN) || group->member_count > FA_GROUP_MAX) {
        return fa_fail(err, FA_CORRUPT, "it has %zu members", group->member_count);
    }
    return check_members(groups, group, err) && check_quorums(group, err);
}

static bool copy_member(fa_group_member *member, const fa_group_member *stored, fa_error *err)
{
    memcpy(member->name, stored->name, sizeof member->name);
    member->ready_id = stored->ready_id;
    member->has_dropped = stored->has_dropped;
    for (fa_group_phase phase = 0; phase <= FA_GROUP_UNMASK; phase++) {
        if (stored->answered[phase] && !fa_member_answer(member, phase, stored->messages[phase], err)) {
            return false;
        }
    }
    return true;
}

static bool seat(fa_groups *groups, fa_group *group, const char *name, fa_error *err)
{
    fa_secure_site *site = fa_sites_add(groups, name, err);
    if (site) {
        site->group = group;
    }
    return site != NULL;
}

bool fa_groups_restore(fa_groups *groups, const fa_group *stored, fa_error *err)
{
    if (!check_group(groups, stored, err)) {
        return fa_fail_within(err, "group %" PRIu64, stored->number);
    }
    fa_group *group = fa_groups_append(groups, stored->number, stored->member_count, err);
    if (!group) {
        return false;
    }
    group->attempt = stored->attempt;
    group->attempts = stored->attempts;
    group->phase = stored->phase;
    group->may_retry = stored->may_retry;
    group->elapsed = stored->elapsed;
    memcpy(group->reason, stored->reason, sizeof group->reason);
    for (size_t i = 0; i < group->member_count; i++) {
        fa_group_member *member = &group->members[i];
        if (!copy_member(member, &stored->members[i], err) ||
            (!group->may_retry && !seat(groups, group, member->name, err))) {
            return false;
        }
    }
    bool has_adverts = group->phase == FA_GROUP_FAILED ? fa_group_answers(group, FA_GROUP_SHARE, NULL) > 0
                                                       : group->phase > FA_GROUP_ADVERTISE;
    if (has_adverts) {
        fa_group_number_adverts(group);
    }
    /* Every deadline starts again, from the latest time that any group knows of. */
    groups->elapsed = groups->progress_at = fa_max(groups->elapsed, group->elapsed);
    for (size_t i = 0; i < groups->group_count; i++) {
        groups->groups[i]->began_at = groups->elapsed;
    }
    return true;
}
