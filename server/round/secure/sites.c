#include "server/round/secure/sites.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "core/checked.h"
#include "core/grow.h"
#include "server/round/secure/phases.h"

fa_secure_site *fa_sites_add(fa_groups *groups, const char *name, fa_error *err)
{
    fa_secure_site *site = fa_map_get(&groups->sites, name);
    return site ? site : FA_MAP_ADD_NAMED(&groups->sites, fa_secure_site, name, err);
}

void fa_sites_enqueue(fa_groups *groups, fa_secure_site *site)
{
    TAILQ_INSERT_TAIL(&groups->queue, site, link);
    site->is_queued = true;
    groups->ready++;
    for (size_t i = 0; i < groups->group_count; i++) {
        fa_group_member *member =
            groups->groups[i]->may_retry ? fa_group_find(groups->groups[i], site->name) : NULL;
        if (member) {
            member->is_awaited = false;
        }
    }
}

void fa_sites_dequeue(fa_groups *groups, fa_secure_site *site)
{
    if (site->is_queued) {
        TAILQ_REMOVE(&groups->queue, site, link);
        site->is_queued = false;
        groups->ready--;
    }
    if (!site->group && !site->has_abstained) {
        fa_map_remove(&groups->sites, site->name);
        free(site);
    }
}

void fa_sites_release(fa_groups *groups, fa_group *group)
{
    for (size_t i = 0; i < group->member_count; i++) {
        fa_group_member *member = &group->members[i];
        fa_secure_site *site = fa_map_get(&groups->sites, member->name);
        member->is_awaited = !member->has_dropped && !site->has_abstained;
        site->group = NULL;
        fa_sites_dequeue(groups, site);
    }
}

/* ---- When the round has its sites */

uint64_t fa_sites_awaited_until(const fa_groups *groups)
{
    uint64_t until = 0;
    for (size_t i = 0; i < groups->group_count; i++) {
        const fa_group *group = groups->groups[i];
        for (size_t m = 0; group->may_retry && m < group->member_count; m++) {
            if (group->members[m].is_awaited) {
                until = fa_max(until, group->began_at + groups->rules.phase_timeout);
            }
        }
    }
    return until;
}

uint64_t fa_sites_quorum(const fa_groups *groups)
{
    return fa_max(groups->rules.min_clients, FA_GROUP_MIN);
}

bool fa_sites_are_complete(const fa_groups *groups, uint64_t now)
{
    return groups->has_closed || groups->is_told_to_close ||
           groups->sites.count >= groups->rules.clients_per_round ||
           (groups->sites.count >= fa_sites_quorum(groups) && now >= groups->rules.timeout &&
            now >= fa_sites_awaited_until(groups));
}

bool fa_sites_are_final(const fa_groups *groups)
{
    bool is_final = groups->ready == 0 && fa_sites_are_complete(groups, groups->elapsed);
    for (size_t i = 0; is_final && i < groups->group_count; i++) {
        const fa_group *group = groups->groups[i];
        is_final = group->phase >= FA_GROUP_UPLOAD && (fa_group_is_stored(group) || !group->may_retry);
    }
    return is_final;
}

/* ---- Forming groups */

fa_group *fa_groups_append(fa_groups *groups, uint64_t number, size_t members, fa_error *err)
{
    if (!FA_GROW(groups->groups, groups->group_count, groups->group_capacity, err)) {
        return NULL;
    }
    fa_group *group = calloc(1, sizeof *group);
    fa_group_member *room = calloc(members, sizeof *room);
    if (!group || !room) {
        free(group);
        free(room);
        (void)fa_fail_memory(err);
        return NULL;
    }
    *group = (fa_group){.number = number, .member_count = members, .members = room};
    return groups->groups[groups->group_count++] = group;
}

/* Returns a group with that many zeroed members: one that may retry if there is any, or else a new one. */
static fa_group *take_group(fa_groups *groups, size_t size, fa_error *err)
{
    uint64_t last = 0;
    for (size_t i = 0; i < groups->group_count; i++) {
        fa_group *group = groups->groups[i];
        last = group->number;
        if (!group->may_retry) {
            continue;
        }
        fa_group_member *members = calloc(size, sizeof *members);
        if (!members) {
            (void)fa_fail_memory(err);
            return NULL;
        }
        fa_group_clear(group);
        *group = (fa_group){.number = group->number,
                            .attempts = group->attempts,
                            .member_count = size,
                            .members = members,
                            .revision = group->revision,
                            .stored_revision = group->revision};
        return group;
    }
    return fa_groups_append(groups, last + 1, size, err);
}

static int compare_members(const void *a, const void *b)
{
    return strcmp(((const fa_group_member *)a)->name, ((const fa_group_member *)b)->name);
}

static uint64_t attempt_id(uint64_t seed, const fa_group *group)
{
    uint64_t words[] = {htole64(group->number), htole64(group->attempts)};
    return fa_max(XXH3_64bits_withSeed(words, sizeof words, seed), 1);
}

/* Too few sites still make a group, which fails at once. It tells them and the history why. */
static bool form_group(fa_groups *groups, size_t size, uint64_t now, fa_error *err)
{
    fa_group *group = take_group(groups, size, err);
    if (!group) {
        return false;
    }
    for (size_t i = 0; i < size; i++) {
        fa_secure_site *site = TAILQ_FIRST(&groups->queue);
        memcpy(group->members[i].name, site->name, strlen(site->name) + 1);
        group->members[i].ready_id = site->ready_id;
        site->group = group;
        fa_sites_dequeue(groups, site);
    }
    qsort(group->members, size, sizeof *group->members, compare_members);
    group->attempts++;
    group->attempt = attempt_id(groups->rules.seed, group);
    if (size >= FA_GROUP_MIN) {
        fa_group_enter(group, FA_GROUP_ADVERTISE, now);
    } else {
        fa_name reason = fa_name_of("only %zu %s ready, and a group needs %d", size,
                                    size == 1 ? "site was" : "sites were", FA_GROUP_MIN);
        fa_group_fail(group, reason.text, false, now);
    }
    return true;
}

/* The size of the first group, if that many sites are divided as evenly as the limit allows. */
static uint64_t even_size(uint64_t sites)
{
    return fa_divide_up(sites, fa_divide_up(sites, FA_GROUP_MAX));
}

/* Returns 0 if no group is due. An early group leaves enough sites in the queue for another, in case no more
 * come. */
static uint64_t next_size(const fa_groups *groups, uint64_t now)
{
    if (groups->ready == 0) {
        return 0;
    }
    if (fa_sites_are_complete(groups, now)) {
        return even_size(groups->ready);
    }
    uint64_t size = even_size(groups->rules.clients_per_round - (groups->sites.count - groups->ready));
    return groups->ready >= size + FA_GROUP_MIN ? size : 0;
}

/* The members of such a group are about to join the queue. */
static bool is_releasing(const fa_groups *groups)
{
    for (size_t i = 0; i < groups->group_count; i++) {
        if (groups->groups[i]->may_retry && !fa_group_is_stored(groups->groups[i])) {
            return true;
        }
    }
    return false;
}

bool fa_groups_form(fa_groups *groups, uint64_t now, fa_error *err)
{
    for (uint64_t size; !is_releasing(groups) && (size = next_size(groups, now)) > 0;) {
        if (!form_group(groups, size, now, err)) {
            return false;
        }
    }
    return true;
}
