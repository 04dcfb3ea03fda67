#include "server/ingest/resumable_uploads.h"

#include <stdlib.h>
#include <string.h>

#include "core/clock.h"

struct fa_spot {
    fa_digest_text key;
    struct event *owner; /* NULL while it is parked */
    atomic_bool wanted;
    fa_upload upload;
    uint64_t parked_at;
    TAILQ_ENTRY(fa_spot) link;
};

void fa_parking_init(fa_parking *parking)
{
    *parking = (fa_parking){0};
    pthread_mutex_init(&parking->lock, NULL);
    TAILQ_INIT(&parking->parked);
}

void fa_parking_close(fa_parking *parking)
{
    fa_parking_evict(parking, UINT64_MAX, 0);
    fa_map_clear(&parking->by_key);
}

static fa_digest_text key_of(const fa_claim *claim, const fa_upload_id *id)
{
    struct {
        fa_digest client, id;
        uint64_t round, header_hash;
    } key = {fa_digest_of(claim->client, strlen(claim->client)), fa_digest_of(id->bytes, id->size),
             claim->round, claim->header_hash};
    return fa_digest_hex(fa_digest_of(&key, sizeof key));
}

static fa_spot *add_spot(fa_parking *parking, const fa_digest_text *key, struct event *owner)
{
    fa_spot *spot = calloc(1, sizeof *spot);
    if (!spot) {
        return NULL;
    }
    spot->key = *key;
    spot->owner = owner;
    fa_error ignored;
    fa_map_slot *slot = fa_map_add(&parking->by_key, spot->key.text, &ignored);
    if (!slot) {
        free(spot);
        return NULL;
    }
    slot->pointer = spot;
    return spot;
}

static void unpark(fa_parking *parking, fa_spot *spot)
{
    TAILQ_REMOVE(&parking->parked, spot, link);
    parking->parked_count--;
}

static fa_spot_answer take_spot(fa_parking *parking, fa_spot *spot, fa_upload *upload, struct event *owner)
{
    if (spot->owner) {
        spot->wanted = true;
        event_active(spot->owner, 0, 0);
        return FA_SPOT_TAKEN;
    }
    unpark(parking, spot);
    spot->owner = owner;
    spot->wanted = false;
    fa_upload_clear(upload); /* only a header so far */
    *upload = spot->upload;
    return FA_SPOT_RESUMED;
}

fa_spot_answer fa_parking_enter(fa_parking *parking, fa_upload *upload, const fa_upload_id *id, bool resume,
                                struct event *owner, fa_spot **spot)
{
    *spot = NULL;
    const fa_claim *claim = &upload->update->claim;
    if (id->size == 0 || claim->payload_bytes < FA_WORTH_RESUMING) {
        return FA_SPOT_NEW;
    }
    fa_digest_text key = key_of(claim, id);
    fa_spot_answer answer = FA_SPOT_NEW;
    pthread_mutex_lock(&parking->lock);
    const fa_map_slot *slot = fa_map_find(&parking->by_key, key.text);
    if (!slot) {
        *spot = add_spot(parking, &key, owner);
    } else if (resume) {
        answer = take_spot(parking, slot->pointer, upload, owner);
        *spot = answer == FA_SPOT_RESUMED ? slot->pointer : NULL;
    }
    pthread_mutex_unlock(&parking->lock);
    return answer;
}

bool fa_spot_is_wanted(const fa_spot *spot)
{
    return spot && spot->wanted;
}

void fa_parking_leave(fa_parking *parking, fa_spot *spot, fa_upload *upload, bool park)
{
    if (!spot) {
        return;
    }
    park = park && fa_update_charge_ring(upload->update);
    pthread_mutex_lock(&parking->lock);
    if (park && parking->parked_count < FA_MAX_PARKED) {
        spot->owner = NULL;
        spot->upload = *upload;
        spot->parked_at = fa_now();
        *upload = (fa_upload){0};
        TAILQ_INSERT_TAIL(&parking->parked, spot, link);
        parking->parked_count++;
    } else {
        fa_map_remove(&parking->by_key, spot->key.text);
        free(spot);
    }
    pthread_mutex_unlock(&parking->lock);
}

void fa_parking_evict(fa_parking *parking, uint64_t before_time, uint64_t before_round)
{
    struct fa_spot_queue evicted = TAILQ_HEAD_INITIALIZER(evicted);
    pthread_mutex_lock(&parking->lock);
    for (fa_spot *spot = TAILQ_FIRST(&parking->parked), *next; spot; spot = next) {
        next = TAILQ_NEXT(spot, link);
        if (spot->parked_at < before_time || spot->upload.update->claim.round < before_round) {
            unpark(parking, spot);
            fa_map_remove(&parking->by_key, spot->key.text);
            TAILQ_INSERT_TAIL(&evicted, spot, link);
        }
    }
    pthread_mutex_unlock(&parking->lock);
    for (fa_spot *spot = TAILQ_FIRST(&evicted), *next; spot; spot = next) {
        next = TAILQ_NEXT(spot, link);
        fa_upload_clear(&spot->upload);
        free(spot);
    }
}
