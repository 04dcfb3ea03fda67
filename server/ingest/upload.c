#include "server/ingest/upload.h"

#include <inttypes.h>
#include <stdlib.h>

#include "core/checked.h"
#include "core/clock.h"
#include "core/compare.h"
#include "server/ingest/sample.h"

/* Three passes go over each slice, so it should stay in the nearest caches. */
enum {
    SLICE_BYTES = 32 << 10
};

bool fa_upload_needs_stage(const fa_upload *upload)
{
    const fa_staged_update *update = upload->update;
    return upload->base && update->meta.weight > 0 && fa_update_staged_bytes(update) > 0;
}

static bool is_dense(const fa_staged_update *update)
{
    for (size_t i = 0; i < update->part_count; i++) {
        if (update->parts[i].layout != FA_DENSE) {
            return false;
        }
    }
    return true;
}

bool fa_upload_begin(fa_upload *upload, fa_error *err)
{
    fa_validator_init(&upload->validator, upload->update, upload->base ? upload->base->notes : NULL);
    if (!fa_validator_base(&upload->validator, &upload->at_fault, err)) {
        return false;
    }
    upload->paced_at = fa_now();
    upload->update->stage.is_dense = is_dense(upload->update);
    if (upload->update->skipped_bytes > 0) {
        upload->staged_hasher = fa_hasher_create(err);
        upload->span_hasher = upload->staged_hasher ? fa_hasher_create(err) : NULL;
        if (!upload->span_hasher) {
            return false;
        }
    }
    upload->hasher = fa_hasher_create(err);
    return upload->hasher != NULL;
}

/* Skipped bytes need no room. */
uint64_t fa_upload_allowance(const fa_upload *upload)
{
    const fa_staged_update *update = upload->update;
    if (!fa_upload_needs_stage(upload) || upload->received == update->meta.payload_bytes) {
        return update->meta.payload_bytes;
    }
    uint64_t allowance = fa_stage_allowance(&update->stage);
    for (size_t i = 0; i < update->span_count && update->spans[i].start <= allowance; i++) {
        allowance += update->spans[i].is_skipped ? update->spans[i].bytes : 0;
    }
    return allowance;
}

static bool take(fa_upload *upload, const uint8_t *data, size_t size, fa_error *err)
{
    fa_staged_update *update = upload->update;
    bool staged = fa_upload_needs_stage(upload);
    for (size_t at = 0; at < size; at += SLICE_BYTES) {
        size_t slice = fa_min(size - at, SLICE_BYTES);
        if (upload->base && !fa_validator_feed(&upload->validator, data + at, slice, err)) {
            upload->at_fault = update->parts[upload->validator.part].entry;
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

/* The first span that has bytes still to come, or NULL. */
static fa_payload_range *next_span(fa_upload *upload)
{
    const fa_staged_update *update = upload->update;
    for (; upload->span < update->span_count; upload->span++) {
        fa_payload_range *span = &update->spans[upload->span];
        if (upload->received < span->start + span->bytes) {
            return span;
        }
    }
    return NULL;
}

static void hash_span(fa_upload *upload, fa_payload_range *span, const uint8_t *data, size_t size)
{
    fa_hasher_add(upload->span_hasher, data, size);
    if (upload->received + size == span->start + span->bytes) {
        span->digest = fa_hasher_digest(upload->span_hasher);
        fa_hasher_reset(upload->span_hasher);
    }
}

static bool take_around_spans(fa_upload *upload, const uint8_t *data, size_t size, fa_error *err)
{
    while (size > 0) {
        fa_payload_range *span = next_span(upload);
        bool is_within = span && upload->received >= span->start;
        size_t piece =
            span ? fa_min(size, span->start + (is_within ? span->bytes : 0) - upload->received) : size;
        if (is_within && upload->update->repeats_tied && !span->entry->local) {
            hash_span(upload, span, data, piece);
        }
        if (is_within && span->is_skipped) {
            fa_hasher_add(upload->hasher, data, piece);
            upload->received += piece;
            upload->skipped += piece;
        } else if (take(upload, data, piece, err)) {
            fa_hasher_add(upload->staged_hasher, data, piece);
        } else {
            return false;
        }
        data += piece;
        size -= piece;
    }
    return true;
}

bool fa_upload_add(fa_upload *upload, const uint8_t *data, size_t size, fa_error *err)
{
    const fa_staged_update *update = upload->update;
    if (size > update->meta.payload_bytes - upload->received) {
        return fa_fail(err, FA_SIZE_MISMATCH, "the header's tensors take %" PRIu64 " bytes, but more came",
                       update->meta.payload_bytes);
    }
    return (update->skipped_bytes > 0 ? take_around_spans : take)(upload, data, size, err);
}

bool fa_upload_write(fa_upload *upload, fa_error *err)
{
    if (upload->update->meta.attempt == 0) { /* a masked update has no norm to estimate */
        fa_sample_copy_planned(upload->update);
    }
    return fa_stage_write(&upload->update->stage, err);
}

bool fa_upload_is_stalled(fa_upload *upload, uint64_t period)
{
    uint64_t now = fa_now();
    double periods = (double)(now - upload->paced_at) / (double)period;
    if (periods < 1) {
        return false;
    }
    double moved = (double)(upload->received - upload->paced_bytes);
    if (moved * FA_SLOWEST_UPLOAD <= periods * (double)upload->update->meta.payload_bytes) {
        return true;
    }
    upload->paced_at = now;
    upload->paced_bytes = upload->received;
    return false;
}

static const fa_entry *entry_under_way(fa_upload *upload)
{
    const fa_payload_range *span = next_span(upload);
    if (span && upload->received >= span->start) {
        return span->entry;
    }
    const fa_staged_update *update = upload->update;
    size_t part = update->part_count - 1;
    while (update->parts[part].offset > upload->received - upload->skipped) {
        part--;
    }
    return update->parts[part].entry;
}

static bool fail_short(fa_upload *upload, fa_error *err)
{
    upload->at_fault = entry_under_way(upload);
    return fa_fail(err, FA_SIZE_MISMATCH,
                   "the header's tensors take %" PRIu64 " bytes, but only %" PRIu64
                   " came, which ends in tensor '%s'",
                   upload->update->meta.payload_bytes, upload->received, upload->at_fault->tensor->name);
}

static int compare_entries(const void *left, const void *right)
{
    return FA_COMPARE(((const fa_payload_range *)left)->entry, ((const fa_payload_range *)right)->entry);
}

/* A site whose model is not tied would otherwise lose its training under all but one name, unnoticed. */
static bool check_repeats_agree(fa_upload *upload, fa_error *err)
{
    const fa_staged_update *update = upload->update;
    qsort(update->spans, update->span_count, sizeof *update->spans, compare_entries);
    for (const fa_payload_range *span = update->spans + 1; span < update->spans + update->span_count;
         span++) {
        if (span->entry == span[-1].entry && !fa_digest_equal(span->digest, span[-1].digest)) {
            const fa_tensor_name *names = &update->schema->names[span->entry->first_name];
            upload->at_fault = span->entry;
            return fa_fail(err, FA_REPEATED_TENSOR,
                           "'%.400s' and '%.400s' are tied, so they are one tensor, but the update has "
                           "different values under its names; tie them in this site's model too",
                           names[0].text, names[1].text);
        }
    }
    return true;
}

bool fa_upload_end(fa_upload *upload, const fa_digest *expected, fa_error *err)
{
    fa_staged_update *update = upload->update;
    fa_update_meta *meta = &update->meta;
    if (upload->received < meta->payload_bytes) {
        return fail_short(upload, err);
    }
    meta->digest = fa_hasher_digest(upload->hasher);
    if (expected && !fa_digest_equal(*expected, meta->digest)) {
        return fa_fail(err, FA_DIGEST_MISMATCH, "the client's digest is %s, but the bytes that came have %s",
                       fa_digest_hex(*expected).text, fa_digest_hex(meta->digest).text);
    }
    if (update->skipped_bytes == 0) {
        return true;
    }
    update->staged_digest = fa_hasher_digest(upload->staged_hasher);
    return !update->repeats_tied || check_repeats_agree(upload, err);
}

void fa_upload_clear(fa_upload *upload)
{
    fa_update_free(upload->update);
    fa_version_release(upload->base);
    fa_hasher_free(upload->hasher);
    fa_hasher_free(upload->staged_hasher);
    fa_hasher_free(upload->span_hasher);
    *upload = (fa_upload){0};
}
