/* What a site's request does to a secure round, and the answer that it gets. Only this folder may call these
 * functions, under the lock that covers the round. */
#pragma once

#include "server/round/secure/groups.h"

/* Applies an event from a site or from a push. It ends no phase, and of the actions it sets only `moved`.
 * Returns false to refuse it. */
bool fa_request_apply(fa_groups *groups, const fa_groups_event *event, fa_groups_actions *actions,
                      fa_error *err);
/* Fills in the verdict on a READY, MESSAGE or LEAVE that has been applied, with its group, member and reason.
 */
void fa_request_answer(const fa_groups *groups, const fa_groups_event *event, fa_groups_actions *actions);
