/* Recovers the secrets of a group from the shares that its sites have revealed, and turns them into the masks
 * that are left in the sum. These functions keep no state, and the group must not change meanwhile. */
#pragma once

#include "server/aggregate/rules/masked.h"
#include "server/run/secure/message.h"

/* `check_sum` is the sum of the survivors' check words. Fails with FA_MALFORMED if a secret does not match
 * its advert, or if the masks do not cancel. `unmasked` borrows the group's names. Clear it even if this
 * fails. */
bool fa_secrets_recover(const fa_group *group, const fa_secure_basis *basis, uint64_t check_sum,
                        fa_unmasked_group *unmasked, fa_error *err);
void fa_secrets_clear(fa_unmasked_group *unmasked); /* accepts a zeroed one */
