/* The clients of the last few rounds: the receipts that each has had, and who is awaited. The round owns
 * them, and only the round may call the functions that change them. */
#pragma once

#include <sys/queue.h>

#include "core/map.h"
#include "server/model/update_meta.h"

/* The number of closed rounds whose receipts can be repeated, however stale their updates would be. */
enum {
    FA_REMEMBERED_ROUNDS = 4
};

/* What is kept of a receipt. */
typedef struct {
    uint32_t round, staleness, position;
    uint8_t header_hash[sizeof(uint64_t)]; /* as bytes, which need no padding */
    fa_digest digest;
} fa_remembered_receipt;

typedef struct fa_participant {
    TAILQ_ENTRY(fa_participant) link;
    /* Oldest first: its last FA_REMEMBERED_ROUNDS, and any other for a round that still takes updates. */
    fa_remembered_receipt *receipts;
    uint16_t receipt_count, receipt_capacity;
    bool awaited;
    bool is_regular; /* it has been counted, or a round has closed short without it: it did not merely ask */
    bool pending;    /* its update has a place, and is being stored */
    char name[];
} fa_participant;

typedef TAILQ_HEAD(fa_participant_list, fa_participant) fa_participant_list;

typedef struct {
    fa_map by_name;
    fa_participant_list awaited, others;
    uint64_t awaited_count;
    uint64_t oldest_round; /* the oldest round whose updates can still count */
} fa_participants;

void fa_participants_init(fa_participants *participants);
void fa_participants_clear(fa_participants *participants);

fa_participant *fa_participants_find(const fa_participants *participants, const char *name);
/* Returns the participant with that name, and adds it if there is none. */
fa_participant *fa_participants_add(fa_participants *participants, const char *name, fa_error *err);
void fa_participants_set_awaited(fa_participants *participants, fa_participant *participant, bool awaited);

/* Awaits those who were in the round before, and up to `most_absent` of the regular participants whom it
 * awaited in vain, the most recently seen first. Forgets any other who has been away for too long. If that
 * round `closed_short` of updates, all whom it awaited become regular. */
void fa_participants_begin_round(fa_participants *participants, uint64_t round, uint64_t oldest_round,
                                 uint64_t most_absent, bool closed_short);

/* Fills `names` with up to `most` of the awaited, and returns how many. They are valid until the next round
 * begins. */
size_t fa_participants_list_awaited(const fa_participants *participants, const char **names, size_t most);

/* Adds the client, and makes room for its next receipt, so that counting it in this round cannot fail. */
fa_participant *fa_participants_reserve(fa_participants *participants, const char *name, fa_error *err);
void fa_participants_count(const fa_participants *participants, fa_participant *participant,
                           const fa_update_meta *meta, uint64_t position);
/* Awaits those who were counted in that round, which is the latest. */
void fa_participants_await_counted(fa_participants *participants, uint64_t round);
/* Forgets the updates that were counted in that round, which is the latest. */
void fa_participants_uncount(fa_participants *participants, uint64_t round);

uint64_t fa_participant_last_counted(const fa_participant *participant); /* the round, or 0 */
/* Returns NULL if there is no receipt for that round, or if the participant is NULL. */
const fa_remembered_receipt *fa_participant_receipt(const fa_participant *participant, uint64_t round);
bool fa_receipt_has_header(const fa_remembered_receipt *receipt, const fa_update_meta *meta);
