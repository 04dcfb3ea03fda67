/* Builds the answers of the SecureStep call. These functions keep no state. An answer borrows from its group,
 * and is valid only during `use`. */
#pragma once

#include "server/run/secure/message.h"

typedef void fa_answer_user(void *context, const Fedagg__V1__SecureResponse *answer);

/* For a member whose message has had the verdict FA_GROUPS_PROCEED. */
void fa_answer_step(const fa_secure_message *message, const fa_group *group, const fa_group_member *member,
                    fa_answer_user *use, void *context);
/* For a verdict that is an outcome. `sites` is the size of the sum that it counted in, and `reason` may be
 * NULL. */
void fa_answer_outcome(fa_groups_verdict verdict, const char *reason, uint64_t sites, fa_answer_user *use,
                       void *context);
