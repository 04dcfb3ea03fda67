#include "server/round/secure/phases.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/text.h"

static void free_message(fa_group_member *member, fa_group_phase phase)
{
    free(member->messages[phase].data);
    member->messages[phase] = (fa_group_message){0};
}

static void free_messages(fa_group *group, fa_group_phase phase)
{
    for (size_t i = 0; i < group->member_count; i++) {
        free_message(&group->members[i], phase);
    }
}

void fa_group_clear(fa_group *group)
{
    for (fa_group_phase phase = 0; phase <= FA_GROUP_UNMASK; phase++) {
        free_messages(group, phase);
    }
    free(group->members);
    group->members = NULL;
    group->member_count = 0;
}

/* Only the first t confirmations are kept, so a survivor may unmask without being among them. */
bool fa_member_qualifies(const fa_group_member *member, fa_group_phase phase)
{
    return phase == FA_GROUP_ADVERTISE ||
           member->answered[phase == FA_GROUP_UNMASK ? FA_GROUP_UPLOAD : phase - 1];
}

bool fa_member_answer(fa_group_member *member, fa_group_phase phase, fa_group_message message, fa_error *err)
{
    if (message.size > 0) {
        uint8_t *copy = malloc(message.size);
        if (!copy) {
            return fa_fail_memory(err);
        }
        memcpy(copy, message.data, message.size);
        member->messages[phase] = (fa_group_message){copy, message.size};
    }
    member->answered[phase] = true;
    return true;
}

void fa_group_drop(fa_group *group, fa_group_member *member)
{
    if (group->phase > FA_GROUP_UNMASK) {
        return;
    }
    member->has_dropped = true;
    /* Nobody has seen this answer yet. Without it, the others need not mask for a site that will never
     * upload. */
    if (group->phase < FA_GROUP_UPLOAD) {
        member->answered[group->phase] = false;
        free_message(member, group->phase);
    }
}

void fa_group_number_adverts(fa_group *group)
{
    uint32_t count = 0;
    for (size_t i = 0; i < group->member_count; i++) {
        fa_group_member *member = &group->members[i];
        member->index = member->answered[FA_GROUP_ADVERTISE] ? count++ : UINT32_MAX;
    }
    group->threshold = fa_secure_threshold(count);
}

size_t fa_group_quorum(const fa_group *group, fa_group_phase phase)
{
    return phase == FA_GROUP_ADVERTISE ? FA_GROUP_MIN : group->threshold;
}

void fa_group_enter(fa_group *group, fa_group_phase phase, uint64_t now)
{
    group->phase = phase;
    group->elapsed = now;
    group->revision++;
    if (phase == FA_GROUP_SHARE) {
        fa_group_number_adverts(group);
    } else if (phase > FA_GROUP_UPLOAD) {
        free_messages(group, FA_GROUP_SHARE);
    }
}

void fa_group_fail(fa_group *group, const char *reason, bool may_retry, uint64_t now)
{
    snprintf(group->reason, sizeof group->reason, "%s", reason);
    fa_text_scrub(group->reason);
    group->may_retry = may_retry && group->attempts < FA_GROUP_ATTEMPTS;
    fa_group_enter(group, FA_GROUP_FAILED, now);
}

static bool is_expected(const fa_group *group, const fa_group_member *member)
{
    return fa_member_qualifies(member, group->phase) && !member->answered[group->phase] &&
           !member->has_dropped;
}

static void fall_short(fa_group *group, size_t left, uint64_t now)
{
    fa_name reason = fa_name_of("only %zu of its %zu sites %s left in the %s phase, and it needs %zu", left,
                                group->member_count, left == 1 ? "was" : "were",
                                fa_group_phase_name(group->phase), fa_group_quorum(group, group->phase));
    fa_group_fail(group, reason.text, group->phase < FA_GROUP_UPLOAD, now);
}

/* Returns whether the phase has ended. */
static bool review_phase(fa_group *group, bool is_late, uint64_t now)
{
    size_t expected = 0;
    bool is_storing = false;
    for (size_t i = 0; i < group->member_count; i++) {
        fa_group_member *member = &group->members[i];
        member->has_dropped |= is_late && !member->is_storing && is_expected(group, member);
        expected += is_expected(group, member);
        is_storing |= member->is_storing;
    }
    size_t answers = fa_group_answers(group, group->phase, NULL);
    size_t quorum = fa_group_quorum(group, group->phase);
    if (is_storing) {
        return false;
    }
    if (answers + expected < quorum) {
        fall_short(group, answers + expected, now);
        return true;
    }
    if (expected == 0 || (group->phase >= FA_GROUP_CONFIRM && answers >= quorum)) {
        fa_group_enter(group, group->phase + 1, now);
        return true;
    }
    return false;
}

void fa_group_review(fa_group *group, bool is_late, uint64_t now)
{
    while (group->phase <= FA_GROUP_UNMASK && review_phase(group, is_late, now)) {
        is_late = false;
    }
}
