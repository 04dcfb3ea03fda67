#include "server/ingest/resumable_uploads.h"

#include <stdlib.h>
#include <string.h>

#include "core/clock.h"

struct fa_upload_slot {
    fa_digest_text key;
    struct event *owner; /* NULL while it is suspended */
    atomic_bool wanted;
    fa_upload upload;
    uint64_t suspended_at;
    TAILQ_ENTRY(fa_upload_slot) link;
};

void fa_resumable_init(fa_resumable_uploads *uploads)
{
    *uploads = (fa_resumable_uploads){0};
    pthread_mutex_init(&uploads->lock, NULL);
    TAILQ_INIT(&uploads->suspended);
}

void fa_resumable_close(fa_resumable_uploads *uploads)
{
    fa_resumable_evict(uploads, UINT64_MAX, 0);
    fa_map_clear(&uploads->by_key);
}

static fa_digest_text key_of(const fa_update_meta *meta, const fa_upload_id *id)
{
    struct {
        fa_digest client, id;
        uint64_t round, header_hash;
    } key = {fa_digest_of(meta->client, strlen(meta->client)), fa_digest_of(id->bytes, id->size), meta->round,
             meta->header_hash};
    return fa_digest_hex(fa_digest_of(&key, sizeof key));
}

static fa_upload_slot *add_slot(fa_resumable_uploads *uploads, const fa_digest_text *key, struct event *owner)
{
    fa_upload_slot *slot = calloc(1, sizeof *slot);
    if (!slot) {
        return NULL;
    }
    slot->key = *key;
    slot->owner = owner;
    fa_error ignored;
    fa_map_slot *entry = fa_map_add(&uploads->by_key, slot->key.text, &ignored);
    if (!entry) {
        free(slot);
        return NULL;
    }
    entry->pointer = slot;
    return slot;
}

static void remove_suspended(fa_resumable_uploads *uploads, fa_upload_slot *slot)
{
    TAILQ_REMOVE(&uploads->suspended, slot, link);
    uploads->suspended_count--;
}

static fa_upload_slot_answer take_slot(fa_resumable_uploads *uploads, fa_upload_slot *slot, fa_upload *upload,
                                       struct event *owner)
{
    if (slot->owner) {
        slot->wanted = true;
        event_active(slot->owner, 0, 0);
        return FA_UPLOAD_SLOT_TAKEN;
    }
    remove_suspended(uploads, slot);
    slot->owner = owner;
    slot->wanted = false;
    fa_upload_clear(upload); /* only a header so far */
    *upload = slot->upload;
    return FA_UPLOAD_SLOT_RESUMED;
}

fa_upload_slot_answer fa_resumable_enter(fa_resumable_uploads *uploads, fa_upload *upload,
                                         const fa_upload_id *id, bool resume, struct event *owner,
                                         fa_upload_slot **slot)
{
    *slot = NULL;
    const fa_update_meta *meta = &upload->update->meta;
    if (id->size == 0 || meta->payload_bytes < FA_WORTH_RESUMING) {
        return FA_UPLOAD_SLOT_NEW;
    }
    fa_digest_text key = key_of(meta, id);
    fa_upload_slot_answer answer = FA_UPLOAD_SLOT_NEW;
    pthread_mutex_lock(&uploads->lock);
    const fa_map_slot *entry = fa_map_find(&uploads->by_key, key.text);
    if (!entry) {
        *slot = add_slot(uploads, &key, owner);
    } else if (resume) {
        answer = take_slot(uploads, entry->pointer, upload, owner);
        *slot = answer == FA_UPLOAD_SLOT_RESUMED ? entry->pointer : NULL;
    }
    pthread_mutex_unlock(&uploads->lock);
    return answer;
}

bool fa_upload_slot_is_wanted(const fa_upload_slot *slot)
{
    return slot && slot->wanted;
}

void fa_resumable_leave(fa_resumable_uploads *uploads, fa_upload_slot *slot, fa_upload *upload, bool suspend)
{
    if (!slot) {
        return;
    }
    suspend = suspend && fa_update_charge_ring(upload->update);
    pthread_mutex_lock(&uploads->lock);
    if (suspend && uploads->suspended_count < FA_MAX_SUSPENDED) {
        slot->owner = NULL;
        slot->upload = *upload;
        slot->suspended_at = fa_now();
        *upload = (fa_upload){0};
        TAILQ_INSERT_TAIL(&uploads->suspended, slot, link);
        uploads->suspended_count++;
    } else {
        fa_map_remove(&uploads->by_key, slot->key.text);
        free(slot);
    }
    pthread_mutex_unlock(&uploads->lock);
}

void fa_resumable_evict(fa_resumable_uploads *uploads, uint64_t before_time, uint64_t before_round)
{
    struct fa_upload_slot_queue evicted = TAILQ_HEAD_INITIALIZER(evicted);
    pthread_mutex_lock(&uploads->lock);
    for (fa_upload_slot *slot = TAILQ_FIRST(&uploads->suspended), *next; slot; slot = next) {
        next = TAILQ_NEXT(slot, link);
        if (slot->suspended_at < before_time || slot->upload.update->meta.round < before_round) {
            remove_suspended(uploads, slot);
            fa_map_remove(&uploads->by_key, slot->key.text);
            TAILQ_INSERT_TAIL(&evicted, slot, link);
        }
    }
    pthread_mutex_unlock(&uploads->lock);
    for (fa_upload_slot *slot = TAILQ_FIRST(&evicted), *next; slot; slot = next) {
        next = TAILQ_NEXT(slot, link);
        fa_upload_clear(&slot->upload);
        free(slot);
    }
}
