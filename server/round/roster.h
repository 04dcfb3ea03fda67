/* The clients of the last few rounds: what each was counted with, and who is awaited. */
#pragma once

#include <sys/queue.h>

#include "core/map.h"
#include "server/round/claim.h"

enum {
    FA_REMEMBERED_ROUNDS = 4
}; /* closed rounds whose receipts can be repeated */

typedef struct {
    uint32_t round, position;
    uint64_t header_hash;
    fa_digest digest;
} fa_stub;

typedef struct fa_member {
    fa_stub stubs[FA_REMEMBERED_ROUNDS]; /* of its last receipts, newest first */
    TAILQ_ENTRY(fa_member) link;
    bool awaited;
    bool pending; /* it holds a place while its update is being stored */
    char name[];
} fa_member;

typedef TAILQ_HEAD(fa_member_list, fa_member) fa_member_list;

typedef struct {
    fa_map by_name;
    fa_member_list awaited, others;
    uint64_t awaited_count;
} fa_roster;

void fa_roster_init(fa_roster *roster);
void fa_roster_clear(fa_roster *roster);

fa_member *fa_roster_find(const fa_roster *roster, const char *name);
fa_member *fa_roster_enrol(fa_roster *roster, const char *name, fa_error *err); /* finds or adds */
void fa_roster_set_awaited(fa_roster *roster, fa_member *member, bool awaited);

/* Awaits those who were in the round before, and forgets those who have been away for too long. */
void fa_roster_begin_round(fa_roster *roster, uint64_t round);

/* Fills `names` with up to `most` of the awaited, and returns how many. They are valid until the next round
 * begins. */
size_t fa_roster_list_awaited(const fa_roster *roster, const char **names, size_t most);

void fa_member_count(fa_member *member, const fa_claim *claim, uint64_t position);
const fa_stub *fa_member_stub(const fa_member *member, uint64_t round); /* NULL if none; accepts NULL */
