/* The sites that count towards a secure round, and how the ready ones are divided into groups. Only this
 * folder may call these functions, under the lock that covers the round. Each time is a reading of the
 * round's clock. */
#pragma once

#include "server/round/secure/groups.h"

/* A site counts for as long as it is in the queue, is in a group, or has abstained. */
typedef struct fa_secure_site {
    TAILQ_ENTRY(fa_secure_site) link;
    bool is_queued, has_abstained;
    uint64_t ready_id; /* while it is queued */
    fa_group *group;
    char name[];
} fa_secure_site;

/* Returns the site with that name, and adds it if there is none. */
fa_secure_site *fa_sites_add(fa_groups *groups, const char *name, fa_error *err);
void fa_sites_enqueue(fa_groups *groups, fa_secure_site *site);
/* Takes the site out of the queue, if it is there, and frees it if it no longer counts. */
void fa_sites_dequeue(fa_groups *groups, fa_secure_site *site);
/* Gives back the places of a group that may retry, and awaits those of its members who did not drop out. */
void fa_sites_release(fa_groups *groups, fa_group *group);

/* Whether the round has all the sites that it will take. */
bool fa_sites_are_complete(const fa_groups *groups, uint64_t now);
/* Whether that is so, and no group can still give its places back. */
bool fa_sites_are_final(const fa_groups *groups);
/* Until when the timeout must wait for the members of a failed attempt to be ready again, or 0. */
uint64_t fa_sites_awaited_until(const fa_groups *groups);
/* How many sites must count for the timeout to end the wait. */
uint64_t fa_sites_quorum(const fa_groups *groups);

/* Adds a zeroed group with that number, and with room for that many members. */
fa_group *fa_groups_append(fa_groups *groups, uint64_t number, size_t members, fa_error *err);
/* Forms each group that is due. It fails only for lack of memory, and may then be called again. */
bool fa_groups_form(fa_groups *groups, uint64_t now, fa_error *err);
