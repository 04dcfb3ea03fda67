/* What changes within one group: members answer or drop out, and phases end. Only this folder may call these
 * functions, under the lock that covers the group. Each time is a reading of the round's clock. */
#pragma once

#include "server/round/secure/group.h"

/* Frees the members and their messages. */
void fa_group_clear(fa_group *group);

/* Whether the member may answer in that phase: it has come through the ones before. */
bool fa_member_qualifies(const fa_group_member *member, fa_group_phase phase);
/* Records the member's answer in that phase, with a copy of the message. */
bool fa_member_answer(fa_group_member *member, fa_group_phase phase, fa_group_message message, fa_error *err);
/* The group stops waiting for this member. It changes nothing once the last phase has ended. */
void fa_group_drop(fa_group *group, fa_group_member *member);

/* Sets the threshold and the members' indices from the adverts. */
void fa_group_number_adverts(fa_group *group);
/* How many answers a phase needs. */
size_t fa_group_quorum(const fa_group *group, fa_group_phase phase);

void fa_group_enter(fa_group *group, fa_group_phase phase, uint64_t now);
void fa_group_fail(fa_group *group, const char *reason, bool may_retry, uint64_t now);
/* Ends each phase that has its answers, or that can no longer get enough. If `is_late`, those who have not
 * answered in the current phase drop out first. */
void fa_group_review(fa_group *group, bool is_late, uint64_t now);
