#include "server/round/roster.h"

#include <stdlib.h>
#include <string.h>

void fa_roster_init(fa_roster *roster)
{
    *roster = (fa_roster){0};
    TAILQ_INIT(&roster->awaited);
    TAILQ_INIT(&roster->others);
}

void fa_roster_clear(fa_roster *roster)
{
    TAILQ_CONCAT(&roster->others, &roster->awaited, link);
    for (fa_member *member = TAILQ_FIRST(&roster->others), *next; member; member = next) {
        next = TAILQ_NEXT(member, link);
        free(member);
    }
    fa_map_clear(&roster->by_name);
    fa_roster_init(roster);
}

fa_member *fa_roster_find(const fa_roster *roster, const char *name)
{
    fa_map_slot *slot = fa_map_find(&roster->by_name, name);
    return slot ? slot->pointer : NULL;
}

fa_member *fa_roster_enrol(fa_roster *roster, const char *name, fa_error *err)
{
    fa_member *member = fa_roster_find(roster, name);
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

void fa_roster_set_awaited(fa_roster *roster, fa_member *member, bool awaited)
{
    if (member->awaited == awaited) {
        return;
    }
    fa_member_list *from = awaited ? &roster->others : &roster->awaited;
    fa_member_list *to = awaited ? &roster->awaited : &roster->others;
    TAILQ_REMOVE(from, member, link);
    TAILQ_INSERT_TAIL(to, member, link);
    member->awaited = awaited;
    roster->awaited_count = awaited ? roster->awaited_count + 1 : roster->awaited_count - 1;
}

void fa_roster_begin_round(fa_roster *roster, uint64_t round)
{
    TAILQ_CONCAT(&roster->others, &roster->awaited, link);
    roster->awaited_count = 0;
    for (fa_member *member = TAILQ_FIRST(&roster->others), *next; member; member = next) {
        next = TAILQ_NEXT(member, link);
        member->awaited = false;
        uint64_t last = member->stubs[0].round;
        if (last == 0 || last + FA_REMEMBERED_ROUNDS < round) {
            TAILQ_REMOVE(&roster->others, member, link);
            fa_map_remove(&roster->by_name, member->name);
            free(member);
        } else if (last + 1 == round) {
            fa_roster_set_awaited(roster, member, true);
        }
    }
}

size_t fa_roster_list_awaited(const fa_roster *roster, const char **names, size_t most)
{
    size_t count = 0;
    for (fa_member *member = TAILQ_FIRST(&roster->awaited); member && count < most;
         member = TAILQ_NEXT(member, link)) {
        names[count++] = member->name;
    }
    return count;
}

void fa_member_count(fa_member *member, const fa_claim *claim, uint64_t position)
{
    memmove(member->stubs + 1, member->stubs, sizeof member->stubs - sizeof *member->stubs);
    member->stubs[0] =
        (fa_stub){(uint32_t)claim->round, (uint32_t)position, claim->header_hash, claim->digest};
}

const fa_stub *fa_member_stub(const fa_member *member, uint64_t round)
{
    for (size_t i = 0; member && round > 0 && i < FA_REMEMBERED_ROUNDS; i++) {
        if (member->stubs[i].round == round) {
            return &member->stubs[i];
        }
    }
    return NULL;
}
