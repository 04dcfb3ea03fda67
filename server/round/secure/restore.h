/* Puts a stored group back into its round after a restart. Only this folder may call it, under the lock that
 * covers the round. */
#pragma once

#include "server/round/secure/groups.h"

/* Checks the group, and adds a copy of it. After FA_CORRUPT the round is unchanged. After a lack of memory it
 * may only be cleared. */
bool fa_groups_restore(fa_groups *groups, const fa_group *stored, fa_error *err);
