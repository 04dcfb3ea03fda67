/* Uploads that can be resumed. Each has a spot from its admission on; if its call breaks off, the upload
 * waits there, with all that has come, for the next call with the same client, id, round and header. Any
 * thread may call these. */
#pragma once

#include "core/map.h"
#include "server/ingest/upload.h"

enum {
    FA_MAX_UPLOAD_ID = 32,
    FA_MAX_PARKED = 4096,
    FA_WORTH_RESUMING = 1 << 20, /* a smaller payload starts again */
};

typedef struct fa_upload_slot fa_upload_slot;

typedef struct {
    pthread_mutex_t lock;
    fa_map by_key;
    TAILQ_HEAD(fa_upload_slot_queue, fa_upload_slot) parked; /* oldest first */
    size_t parked_count;
} fa_resumable_uploads;

void fa_resumable_init(fa_resumable_uploads *uploads);
void fa_resumable_close(fa_resumable_uploads *uploads);

typedef struct {
    uint8_t bytes[FA_MAX_UPLOAD_ID];
    size_t size; /* 0: the client gave none */
} fa_upload_id;

typedef enum {
    FA_UPLOAD_SLOT_NEW,     /* start from the beginning */
    FA_UPLOAD_SLOT_RESUMED, /* the upload has been replaced by the one that was parked */
    FA_UPLOAD_SLOT_TAKEN,   /* another call, which the client has given up, has been asked to leave: try again
                             * shortly
                             */
} fa_upload_slot_answer;

/* Gives an admitted upload its spot, or NULL if it cannot be resumed. `owner` is activated if another call
 * wants it. */
fa_upload_slot_answer fa_resumable_enter(fa_resumable_uploads *uploads, fa_upload *upload,
                                         const fa_upload_id *id, bool resume, struct event *owner,
                                         fa_upload_slot **slot);
bool fa_upload_slot_is_wanted(const fa_upload_slot *slot); /* accepts NULL */

/* Gives up the spot, which may be NULL. If `park`, it may take the upload, and leave it empty. */
void fa_resumable_leave(fa_resumable_uploads *uploads, fa_upload_slot *slot, fa_upload *upload, bool park);

/* Frees the uploads that were parked before that time, or for a round before that one. Waits on the disk. */
void fa_resumable_evict(fa_resumable_uploads *uploads, uint64_t before_time, uint64_t before_round);
