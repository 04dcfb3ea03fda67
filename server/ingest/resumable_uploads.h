/* Uploads that can be resumed. Each has a slot from its admission on. If its call breaks off, the slot takes
 * over the upload, with all that has come, and keeps it suspended for the next call with the same client, id,
 * round and header. Any thread may call these. */
#pragma once

#include "core/map.h"
#include "server/ingest/upload.h"

enum {
    FA_MAX_UPLOAD_ID = 32,
    FA_MAX_SUSPENDED = 4096,
    FA_WORTH_RESUMING = 1 << 20, /* a smaller payload starts again */
};

typedef struct fa_upload_slot fa_upload_slot;

typedef struct {
    pthread_mutex_t lock;
    fa_map by_key;
    TAILQ_HEAD(fa_upload_slot_queue, fa_upload_slot) suspended; /* oldest first */
    size_t suspended_count;
} fa_resumable_uploads;

void fa_resumable_init(fa_resumable_uploads *uploads);
void fa_resumable_close(fa_resumable_uploads *uploads);

typedef struct {
    uint8_t bytes[FA_MAX_UPLOAD_ID];
    size_t size; /* 0: the client gave none */
} fa_upload_id;

typedef enum {
    FA_UPLOAD_SLOT_NEW,     /* start from the beginning */
    FA_UPLOAD_SLOT_RESUMED, /* the upload has been replaced by the one that was suspended */
    FA_UPLOAD_SLOT_TAKEN,   /* an earlier call has the slot and has been asked to end: try again shortly */
} fa_upload_slot_answer;

/* Gives an admitted upload its slot, or NULL if it cannot be resumed. `owner` is activated if another call
 * wants it. */
fa_upload_slot_answer fa_resumable_enter(fa_resumable_uploads *uploads, fa_upload *upload,
                                         const fa_upload_id *id, bool resume, struct event *owner,
                                         fa_upload_slot **slot);
bool fa_upload_slot_is_wanted(const fa_upload_slot *slot); /* accepts NULL */

/* Gives up the slot, which may be NULL. If `suspend`, it may take the upload, and leave it empty. */
void fa_resumable_leave(fa_resumable_uploads *uploads, fa_upload_slot *slot, fa_upload *upload, bool suspend);

/* Frees the uploads that were suspended before that time, or for a round before that one. Waits on the disk.
 */
void fa_resumable_evict(fa_resumable_uploads *uploads, uint64_t before_time, uint64_t before_round);
