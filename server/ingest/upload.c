#include "server/ingest/upload.h"

#include <inttypes.h>

#include "core/checked.h"
#include "core/clock.h"

/* Three passes go over each slice, so it should stay in the nearest caches. */
enum {
    SLICE_BYTES = 32 << 10
};

bool fa_upload_needs_stage(const fa_upload *upload)
{
    const fa_claim *claim = &upload->update->claim;
    return upload->base && claim->weight > 0 && claim->payload_bytes > 0;
}

bool fa_upload_begin(fa_upload *upload, fa_error *err)
{
    fa_screen_init(&upload->screen, upload->update, upload->base ? upload->base->notes : NULL);
    if (!fa_screen_base(&upload->screen, &upload->at_fault, err)) {
        return false;
    }
    upload->paced_at = fa_now();
    upload->hasher = fa_hasher_create(err);
    return upload->hasher != NULL;
}

uint64_t fa_upload_allowance(const fa_upload *upload)
{
    const fa_update *update = upload->update;
    return fa_upload_needs_stage(upload) ? fa_stage_allowance(&update->stage) : update->claim.payload_bytes;
}

bool fa_upload_add(fa_upload *upload, const uint8_t *data, size_t size, fa_error *err)
{
    fa_update *update = upload->update;
    if (size > update->claim.payload_bytes - upload->received) {
        return fa_fail(err, FA_SIZE_MISMATCH, "the header's tensors take %" PRIu64 " bytes, but more came",
                       update->claim.payload_bytes);
    }
    bool staged = fa_upload_needs_stage(upload);
    for (size_t at = 0; at < size; at += SLICE_BYTES) {
        size_t slice = fa_min(size - at, SLICE_BYTES);
        if (upload->base && !fa_screen_feed(&upload->screen, data + at, slice, err)) {
            upload->at_fault = update->parts[upload->screen.part].entry;
            return false;
        }
        fa_hasher_add(upload->hasher, data + at, slice);
        if (staged) {
            fa_stage_append(&update->stage, data + at, slice);
        }
    }
    upload->received += size;
    return true;
}

bool fa_upload_is_dawdling(fa_upload *upload, uint64_t period)
{
    uint64_t now = fa_now();
    double periods = (double)(now - upload->paced_at) / (double)period;
    if (periods < 1) {
        return false;
    }
    double moved = (double)(upload->received - upload->paced_bytes);
    if (moved * FA_SLOWEST_UPLOAD <= periods * (double)upload->update->claim.payload_bytes) {
        return true;
    }
    upload->paced_at = now;
    upload->paced_bytes = upload->received;
    return false;
}

static bool fail_short(fa_upload *upload, fa_error *err)
{
    const fa_update *update = upload->update;
    size_t part = update->part_count - 1;
    while (update->parts[part].offset > upload->received) {
        part--;
    }
    upload->at_fault = update->parts[part].entry;
    return fa_fail(err, FA_SIZE_MISMATCH,
                   "the header's tensors take %" PRIu64 " bytes, but only %" PRIu64
                   " came, which ends in tensor '%s'",
                   update->claim.payload_bytes, upload->received, upload->at_fault->tensor->name);
}

bool fa_upload_end(fa_upload *upload, const fa_digest *expected, fa_error *err)
{
    fa_claim *claim = &upload->update->claim;
    if (upload->received < claim->payload_bytes) {
        return fail_short(upload, err);
    }
    claim->digest = fa_hasher_digest(upload->hasher);
    return !expected || fa_digest_equal(*expected, claim->digest) ||
           fa_fail(err, FA_DIGEST_MISMATCH, "the client's digest is %s, but the bytes that came have %s",
                   fa_digest_hex(*expected).text, fa_digest_hex(claim->digest).text);
}

void fa_upload_clear(fa_upload *upload)
{
    fa_update_free(upload->update);
    fa_version_release(upload->base);
    fa_hasher_free(upload->hasher);
    *upload = (fa_upload){0};
}
