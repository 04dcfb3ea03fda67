#include "server/round/participants.h"

#include <stdlib.h>
#include <string.h>

#include "core/grow.h"

void fa_participants_init(fa_participants *participants)
{
    *participants = (fa_participants){0};
    TAILQ_INIT(&participants->awaited);
    TAILQ_INIT(&participants->others);
}

static void free_participant(fa_participant *participant)
{
    free(participant->receipts);
    free(participant);
}

void fa_participants_clear(fa_participants *participants)
{
    TAILQ_CONCAT(&participants->others, &participants->awaited, link);
    for (fa_participant *participant = TAILQ_FIRST(&participants->others), *next; participant;
         participant = next) {
        next = TAILQ_NEXT(participant, link);
        free_participant(participant);
    }
    fa_map_clear(&participants->by_name);
    fa_participants_init(participants);
}

fa_participant *fa_participants_find(const fa_participants *participants, const char *name)
{
    return fa_map_get(&participants->by_name, name);
}

fa_participant *fa_participants_add(fa_participants *participants, const char *name, fa_error *err)
{
    fa_participant *participant = fa_participants_find(participants, name);
    if (!participant && (participant = FA_MAP_ADD_NAMED(&participants->by_name, fa_participant, name, err))) {
        TAILQ_INSERT_TAIL(&participants->others, participant, link);
    }
    return participant;
}

void fa_participants_set_awaited(fa_participants *participants, fa_participant *participant, bool awaited)
{
    if (participant->awaited == awaited) {
        return;
    }
    fa_participant_list *from = awaited ? &participants->others : &participants->awaited;
    fa_participant_list *to = awaited ? &participants->awaited : &participants->others;
    TAILQ_REMOVE(from, participant, link);
    TAILQ_INSERT_TAIL(to, participant, link);
    participant->awaited = awaited;
    participants->awaited_count = awaited ? participants->awaited_count + 1 : participants->awaited_count - 1;
}

uint64_t fa_participant_last_counted(const fa_participant *participant)
{
    if (participant->receipt_count == 0) {
        return 0;
    }
    const fa_remembered_receipt *last = &participant->receipts[participant->receipt_count - 1];
    return (uint64_t)last->round + last->staleness;
}

void fa_participants_begin_round(fa_participants *participants, uint64_t round, uint64_t oldest_round,
                                 uint64_t most_absent, bool closed_short)
{
    participants->oldest_round = oldest_round;
    TAILQ_CONCAT(&participants->others, &participants->awaited, link);
    participants->awaited_count = 0;
    for (fa_participant *participant = TAILQ_FIRST(&participants->others), *next; participant;
         participant = next) {
        next = TAILQ_NEXT(participant, link);
        participant->is_regular |= participant->awaited && closed_short;
        bool was_absent = participant->awaited && participant->is_regular;
        participant->awaited = false;
        uint64_t last = fa_participant_last_counted(participant);
        bool is_old = last == 0 || (last + FA_REMEMBERED_ROUNDS < round && last < oldest_round);
        if (was_absent && most_absent > 0) {
            most_absent--;
            /* Its receipts go when anyone's would, so that a restart does not change what it is told. */
            participant->receipt_count = is_old ? 0 : participant->receipt_count;
            fa_participants_set_awaited(participants, participant, true);
        } else if (is_old) {
            TAILQ_REMOVE(&participants->others, participant, link);
            fa_map_remove(&participants->by_name, participant->name);
            free_participant(participant);
        } else if (last + 1 == round) {
            fa_participants_set_awaited(participants, participant, true);
        }
    }
}

size_t fa_participants_list_awaited(const fa_participants *participants, const char **names, size_t most)
{
    size_t count = 0;
    for (fa_participant *participant = TAILQ_FIRST(&participants->awaited); participant && count < most;
         participant = TAILQ_NEXT(participant, link)) {
        names[count++] = participant->name;
    }
    return count;
}

/* The receipt that a new one can replace, or NULL if all are needed. */
static fa_remembered_receipt *spare_receipt(const fa_participants *participants,
                                            const fa_participant *participant)
{
    for (size_t i = 0; i + FA_REMEMBERED_ROUNDS <= participant->receipt_count; i++) {
        if (participant->receipts[i].round < participants->oldest_round) {
            return &participant->receipts[i];
        }
    }
    return NULL;
}

fa_participant *fa_participants_reserve(fa_participants *participants, const char *name, fa_error *err)
{
    fa_participant *participant = fa_participants_add(participants, name, err);
    if (!participant || participant->receipt_count < participant->receipt_capacity ||
        spare_receipt(participants, participant)) {
        return participant;
    }
    if (!FA_RESIZE(participant->receipts, participant->receipt_count + 1U, err)) {
        return NULL;
    }
    participant->receipt_capacity++;
    return participant;
}

void fa_participants_count(const fa_participants *participants, fa_participant *participant,
                           const fa_update_meta *meta, uint64_t position)
{
    participant->is_regular = true;
    fa_remembered_receipt *spare = spare_receipt(participants, participant);
    if (!spare) {
        spare = &participant->receipts[participant->receipt_count++];
    }
    fa_remembered_receipt *last = &participant->receipts[participant->receipt_count - 1];
    memmove(spare, spare + 1, (size_t)(last - spare) * sizeof *spare);
    *last = (fa_remembered_receipt){(uint32_t)meta->round, (uint32_t)meta->staleness, (uint32_t)position,
                                    .digest = meta->digest};
    memcpy(last->header_hash, &meta->header_hash, sizeof last->header_hash);
}

void fa_participants_await_counted(fa_participants *participants, uint64_t round)
{
    for (fa_participant *participant = TAILQ_FIRST(&participants->others), *next; participant;
         participant = next) {
        next = TAILQ_NEXT(participant, link);
        fa_participants_set_awaited(participants, participant,
                                    fa_participant_last_counted(participant) == round);
    }
}

static void uncount_all(const fa_participant_list *list, uint64_t round)
{
    fa_participant *participant;
    TAILQ_FOREACH (participant, list, link) {
        while (fa_participant_last_counted(participant) == round) {
            participant->receipt_count--;
        }
    }
}

void fa_participants_uncount(fa_participants *participants, uint64_t round)
{
    uncount_all(&participants->awaited, round);
    uncount_all(&participants->others, round);
}

const fa_remembered_receipt *fa_participant_receipt(const fa_participant *participant, uint64_t round)
{
    for (size_t i = 0; participant && i < participant->receipt_count; i++) {
        if (participant->receipts[i].round == round) {
            return &participant->receipts[i];
        }
    }
    return NULL;
}

bool fa_receipt_has_header(const fa_remembered_receipt *receipt, const fa_update_meta *meta)
{
    return memcmp(receipt->header_hash, &meta->header_hash, sizeof receipt->header_hash) == 0;
}
