/* The clients of the last few rounds: what each was counted with, and who is awaited. */
#pragma once

#include <sys/queue.h>

#include "core/map.h"
#include "server/model/update_meta.h"

enum {
    FA_REMEMBERED_ROUNDS = 4
}; /* closed rounds whose receipts can be repeated, however stale their updates would now be */

/* What is kept of a receipt. */
typedef struct {
    uint32_t round, staleness, position;
    uint8_t header_hash[sizeof(uint64_t)]; /* as bytes, which need no padding */
    fa_digest digest;
} fa_stub;

typedef struct fa_member {
    TAILQ_ENTRY(fa_member) link;
    /* Oldest first: its last FA_REMEMBERED_ROUNDS, and any other for a round that still takes updates. */
    fa_stub *stubs;
    uint16_t stub_count, stub_capacity;
    bool awaited;
    bool is_regular; /* it has been counted, or a round has closed short without it: it did not merely ask */
    bool pending;    /* it holds a place while its update is being stored */
    char name[];
} fa_member;

typedef TAILQ_HEAD(fa_member_list, fa_member) fa_member_list;

typedef struct {
    fa_map by_name;
    fa_member_list awaited, others;
    uint64_t awaited_count;
    uint64_t oldest_round; /* that still takes updates */
} fa_roster;

void fa_roster_init(fa_roster *roster);
void fa_roster_clear(fa_roster *roster);

fa_member *fa_roster_find(const fa_roster *roster, const char *name);
fa_member *fa_roster_enrol(fa_roster *roster, const char *name, fa_error *err); /* finds or adds */
void fa_roster_set_awaited(fa_roster *roster, fa_member *member, bool awaited);

/* Awaits those who were in the round before, and up to `most_absent` of the regular members whom it awaited
 * in vain, the most recently seen first. Forgets any other who has been away for too long. */
void fa_roster_begin_round(fa_roster *roster, uint64_t round, uint64_t oldest_round, uint64_t most_absent);
/* For a round that has closed short of updates: makes all whom it awaited regular members. */
void fa_roster_miss_awaited(fa_roster *roster);

/* Fills `names` with up to `most` of the awaited, and returns how many. They are valid until the next round
 * begins. */
size_t fa_roster_list_awaited(const fa_roster *roster, const char **names, size_t most);

/* Enrols the client, and makes room for its next stub, so that counting it in this round cannot fail. */
fa_member *fa_roster_reserve(fa_roster *roster, const char *name, fa_error *err);
void fa_roster_count(const fa_roster *roster, fa_member *member, const fa_claim *claim, uint64_t position);
/* Awaits those who were counted in that round, which is the latest. */
void fa_roster_await_counted(fa_roster *roster, uint64_t round);
/* Forgets the updates that were counted in that round, which is the latest. */
void fa_roster_uncount(fa_roster *roster, uint64_t round);

uint64_t fa_member_last_counted(const fa_member *member);               /* the round, or 0 */
const fa_stub *fa_member_stub(const fa_member *member, uint64_t round); /* NULL if none; accepts NULL */
bool fa_stub_has_header(const fa_stub *stub, const fa_claim *claim);
