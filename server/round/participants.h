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
} fa_receipt_stub;

typedef struct fa_participant {
    TAILQ_ENTRY(fa_participant) link;
    /* Oldest first: its last FA_REMEMBERED_ROUNDS, and any other for a round that still takes updates. */
    fa_receipt_stub *stubs;
    uint16_t stub_count, stub_capacity;
    bool awaited;
    bool is_regular; /* it has been counted, or a round has closed short without it: it did not merely ask */
    bool pending;    /* it holds a place while its update is being stored */
    char name[];
} fa_participant;

typedef TAILQ_HEAD(fa_participant_list, fa_participant) fa_participant_list;

typedef struct {
    fa_map by_name;
    fa_participant_list awaited, others;
    uint64_t awaited_count;
    uint64_t oldest_round; /* that still takes updates */
} fa_participants;

void fa_participants_init(fa_participants *roster);
void fa_participants_clear(fa_participants *roster);

fa_participant *fa_participants_find(const fa_participants *roster, const char *name);
fa_participant *fa_participants_enrol(fa_participants *roster, const char *name,
                                      fa_error *err); /* finds or adds */
void fa_participants_set_awaited(fa_participants *roster, fa_participant *member, bool awaited);

/* Awaits those who were in the round before, and up to `most_absent` of the regular members whom it awaited
 * in vain, the most recently seen first. Forgets any other who has been away for too long. */
void fa_participants_begin_round(fa_participants *roster, uint64_t round, uint64_t oldest_round,
                                 uint64_t most_absent);
/* For a round that has closed short of updates: makes all whom it awaited regular members. */
void fa_participants_miss_awaited(fa_participants *roster);

/* Fills `names` with up to `most` of the awaited, and returns how many. They are valid until the next round
 * begins. */
size_t fa_participants_list_awaited(const fa_participants *roster, const char **names, size_t most);

/* Enrols the client, and makes room for its next stub, so that counting it in this round cannot fail. */
fa_participant *fa_participants_reserve(fa_participants *roster, const char *name, fa_error *err);
void fa_participants_count(const fa_participants *roster, fa_participant *member, const fa_update_meta *meta,
                           uint64_t position);
/* Awaits those who were counted in that round, which is the latest. */
void fa_participants_await_counted(fa_participants *roster, uint64_t round);
/* Forgets the updates that were counted in that round, which is the latest. */
void fa_participants_uncount(fa_participants *roster, uint64_t round);

uint64_t fa_participant_last_counted(const fa_participant *member); /* the round, or 0 */
const fa_receipt_stub *fa_participant_receipt(const fa_participant *member,
                                              uint64_t round); /* NULL if none; accepts NULL */
bool fa_receipt_stub_has_header(const fa_receipt_stub *stub, const fa_update_meta *meta);
