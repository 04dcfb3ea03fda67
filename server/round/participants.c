#include "server/round/participants.h"

#include <stdlib.h>
#include <string.h>

void fa_participants_init(fa_participants *roster)
{
    *roster = (fa_participants){0};
    TAILQ_INIT(&roster->awaited);
    TAILQ_INIT(&roster->others);
}

static void free_member(fa_participant *member)
{
    free(member->stubs);
    free(member);
}

void fa_participants_clear(fa_participants *roster)
{
    TAILQ_CONCAT(&roster->others, &roster->awaited, link);
    for (fa_participant *member = TAILQ_FIRST(&roster->others), *next; member; member = next) {
        next = TAILQ_NEXT(member, link);
        free_member(member);
    }
    fa_map_clear(&roster->by_name);
    fa_participants_init(roster);
}

fa_participant *fa_participants_find(const fa_participants *roster, const char *name)
{
    fa_map_slot *slot = fa_map_find(&roster->by_name, name);
    return slot ? slot->pointer : NULL;
}

fa_participant *fa_participants_enrol(fa_participants *roster, const char *name, fa_error *err)
{
    fa_participant *member = fa_participants_find(roster, name);
    if (member) {
        return member;
    }
    size_t size = strlen(name) + 1;
    member = calloc(1, sizeof *member + size);
    if (!member) {
        fa_fail_memory(err);
        return NULL;
    }
    memcpy(member->name, name, size);
    fa_map_slot *slot = fa_map_add(&roster->by_name, member->name, err);
    if (!slot) {
        free(member);
        return NULL;
    }
    slot->pointer = member;
    TAILQ_INSERT_TAIL(&roster->others, member, link);
    return member;
}

void fa_participants_set_awaited(fa_participants *roster, fa_participant *member, bool awaited)
{
    if (member->awaited == awaited) {
        return;
    }
    fa_participant_list *from = awaited ? &roster->others : &roster->awaited;
    fa_participant_list *to = awaited ? &roster->awaited : &roster->others;
    TAILQ_REMOVE(from, member, link);
    TAILQ_INSERT_TAIL(to, member, link);
    member->awaited = awaited;
    roster->awaited_count = awaited ? roster->awaited_count + 1 : roster->awaited_count - 1;
}

uint64_t fa_participant_last_counted(const fa_participant *member)
{
    if (member->stub_count == 0) {
        return 0;
    }
    const fa_receipt_stub *last = &member->stubs[member->stub_count - 1];
    return (uint64_t)last->round + last->staleness;
}

void fa_participants_begin_round(fa_participants *roster, uint64_t round, uint64_t oldest_round,
                                 uint64_t most_absent)
{
    roster->oldest_round = oldest_round;
    TAILQ_CONCAT(&roster->others, &roster->awaited, link);
    roster->awaited_count = 0;
    for (fa_participant *member = TAILQ_FIRST(&roster->others), *next; member; member = next) {
        next = TAILQ_NEXT(member, link);
        bool was_absent = member->awaited && member->is_regular;
        member->awaited = false;
        uint64_t last = fa_participant_last_counted(member);
        bool is_old = last == 0 || (last + FA_REMEMBERED_ROUNDS < round && last < oldest_round);
        if (was_absent && most_absent > 0) {
            most_absent--;
            /* Its receipts go when anyone's would, so that a restart does not change what it is told. */
            member->stub_count = is_old ? 0 : member->stub_count;
            fa_participants_set_awaited(roster, member, true);
        } else if (is_old) {
            TAILQ_REMOVE(&roster->others, member, link);
            fa_map_remove(&roster->by_name, member->name);
            free_member(member);
        } else if (last + 1 == round) {
            fa_participants_set_awaited(roster, member, true);
        }
    }
}

void fa_participants_miss_awaited(fa_participants *roster)
{
    fa_participant *member;
    TAILQ_FOREACH (member, &roster->awaited, link) {
        member->is_regular = true;
    }
}

size_t fa_participants_list_awaited(const fa_participants *roster, const char **names, size_t most)
{
    size_t count = 0;
    for (fa_participant *member = TAILQ_FIRST(&roster->awaited); member && count < most;
         member = TAILQ_NEXT(member, link)) {
        names[count++] = member->name;
    }
    return count;
}

/* The stub that would make way for a new one, or NULL if all are needed. */
static fa_receipt_stub *spare_stub(const fa_participants *roster, const fa_participant *member)
{
    for (size_t i = 0; i + FA_REMEMBERED_ROUNDS <= member->stub_count; i++) {
        if (member->stubs[i].round < roster->oldest_round) {
            return &member->stubs[i];
        }
    }
    return NULL;
}

fa_participant *fa_participants_reserve(fa_participants *roster, const char *name, fa_error *err)
{
    fa_participant *member = fa_participants_enrol(roster, name, err);
    if (!member || member->stub_count < member->stub_capacity || spare_stub(roster, member)) {
        return member;
    }
    fa_receipt_stub *stubs = realloc(member->stubs, (member->stub_count + 1U) * sizeof *stubs);
    if (!stubs) {
        fa_fail_memory(err);
        return NULL;
    }
    member->stubs = stubs;
    member->stub_capacity++;
    return member;
}

void fa_participants_count(const fa_participants *roster, fa_participant *member, const fa_update_meta *meta,
                           uint64_t position)
{
    member->is_regular = true;
    fa_receipt_stub *spare = spare_stub(roster, member);
    if (!spare) {
        spare = &member->stubs[member->stub_count++];
    }
    fa_receipt_stub *last = &member->stubs[member->stub_count - 1];
    memmove(spare, spare + 1, (size_t)(last - spare) * sizeof *spare);
    *last = (fa_receipt_stub){(uint32_t)meta->round, (uint32_t)meta->staleness, (uint32_t)position,
                              .digest = meta->digest};
    memcpy(last->header_hash, &meta->header_hash, sizeof last->header_hash);
}

void fa_participants_await_counted(fa_participants *roster, uint64_t round)
{
    for (fa_participant *member = TAILQ_FIRST(&roster->others), *next; member; member = next) {
        next = TAILQ_NEXT(member, link);
        fa_participants_set_awaited(roster, member, fa_participant_last_counted(member) == round);
    }
}

static void uncount_all(const fa_participant_list *members, uint64_t round)
{
    fa_participant *member;
    TAILQ_FOREACH (member, members, link) {
        while (fa_participant_last_counted(member) == round) {
            member->stub_count--;
        }
    }
}

void fa_participants_uncount(fa_participants *roster, uint64_t round)
{
    uncount_all(&roster->awaited, round);
    uncount_all(&roster->others, round);
}

const fa_receipt_stub *fa_participant_receipt(const fa_participant *member, uint64_t round)
{
    for (size_t i = 0; member && i < member->stub_count; i++) {
        if (member->stubs[i].round == round) {
            return &member->stubs[i];
        }
    }
    return NULL;
}

bool fa_receipt_stub_has_header(const fa_receipt_stub *stub, const fa_update_meta *meta)
{
    return memcmp(stub->header_hash, &meta->header_hash, sizeof stub->header_hash) == 0;
}
