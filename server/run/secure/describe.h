/* A secure round's groups as people see them: in the status, the history and the log. The caller holds the
 * lock that covers the groups. */
#pragma once

#include "fedagg/v1/fedagg.pb-c.h"
#include "server/round/secure/groups.h"

/* A zeroed one is empty. The summaries have their own copies of all text. */
typedef struct {
    Fedagg__V1__GroupSummary **rows;
    size_t count;
} fa_group_summaries;

/* Replaces the summaries with those of these groups. After a lack of memory they are empty. */
void fa_group_summaries_make(fa_group_summaries *summaries, const fa_groups *groups);
void fa_group_summaries_clear(fa_group_summaries *summaries);

/* Logs the phase that the group has just entered. */
void fa_log_group(uint64_t round, const fa_group *group);
/* For the action `overdue`. */
void fa_log_groups_overdue(uint64_t round, const fa_groups *groups);
