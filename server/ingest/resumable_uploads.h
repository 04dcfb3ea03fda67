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

typedef struct fa_spot fa_spot;

typedef struct {
    pthread_mutex_t lock;
    fa_map by_key;
    TAILQ_HEAD(fa_spot_queue, fa_spot) parked; /* oldest first */
    size_t parked_count;
} fa_parking;

void fa_parking_init(fa_parking *parking);
void fa_parking_close(fa_parking *parking);

typedef struct {
    uint8_t bytes[FA_MAX_UPLOAD_ID];
    size_t size; /* 0: the client gave none */
} fa_upload_id;

typedef enum {
    FA_SPOT_NEW,     /* start from the beginning */
    FA_SPOT_RESUMED, /* the upload has been replaced by the one that was parked */
    FA_SPOT_TAKEN, /* another call, which the client has given up, has been asked to leave: try again shortly
                    */
} fa_spot_answer;

/* Gives an admitted upload its spot, or NULL if it cannot be resumed. `owner` is activated if another call
 * wants it. */
fa_spot_answer fa_parking_enter(fa_parking *parking, fa_upload *upload, const fa_upload_id *id, bool resume,
                                struct event *owner, fa_spot **spot);
bool fa_spot_is_wanted(const fa_spot *spot); /* accepts NULL */

/* Gives up the spot, which may be NULL. If `park`, it may take the upload, and leave it empty. */
void fa_parking_leave(fa_parking *parking, fa_spot *spot, fa_upload *upload, bool park);

/* Frees the uploads that were parked before that time, or for a round before that one. Waits on the disk. */
void fa_parking_evict(fa_parking *parking, uint64_t before_time, uint64_t before_round);
