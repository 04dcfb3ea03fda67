/* An update on its way in: each byte is validated, hashed and staged as it comes. It knows nothing of the
 * transport. The call that receives it owns it, and only that call's event loop may add to it. */
#pragma once

#include "server/ingest/validate_stream.h"

enum {
    FA_SLOWEST_UPLOAD = 60 /* periods; see fa_upload_is_stalled */
};

typedef struct {
    fa_staged_update *update;
    fa_version *base; /* NULL if the payload is only hashed, to be compared with one that has counted */
    fa_hasher *hasher;
    fa_hasher *staged_hasher, *span_hasher; /* only if the update has bytes to skip */
    size_t span;                            /* the first that has not all come */
    uint64_t skipped;                       /* of `received` */
    fa_validator validator;
    uint64_t received, resumed_from;
    uint64_t paced_at, paced_bytes; /* when its pace was last judged, and what had come by then */
    const fa_entry *at_fault;       /* after a refusal, if it concerns one tensor */
} fa_upload;

/* Whether the payload has to be kept: not if it is empty, an abstention's, or only to be compared. */
bool fa_upload_needs_stage(const fa_upload *upload);

/* Call this once the update has its room, if it needs any. */
bool fa_upload_begin(fa_upload *upload, fa_error *err);

/* How many of the payload's bytes may have been added. Not while the stage is being written. */
uint64_t fa_upload_allowance(const fa_upload *upload);
bool fa_upload_add(fa_upload *upload, const uint8_t *data, size_t size, fa_error *err);

/* For a disk worker: writes what the stage has planned. */
bool fa_upload_write(fa_upload *upload, fa_error *err);

/* Whether its recent pace would need more than FA_SLOWEST_UPLOAD periods for the whole payload. That is
 * measured since this last said no, and over one `period` at least, so a quick start excuses no crawl. */
bool fa_upload_is_stalled(fa_upload *upload, uint64_t period);

/* Checks that the payload is whole, and has the digest `expected` unless that is NULL. Completes the update's
 * metadata.
 */
bool fa_upload_end(fa_upload *upload, const fa_digest *expected, fa_error *err);

/* Frees all that it has, which waits on the disk if the update has a file. */
void fa_upload_clear(fa_upload *upload);
