/* A round of updates, from their headers through the screen, staging and the audit to the fold and the mean.
 * Whatever is accepted must also make a partial sum that a parent would accept.
 *
 * The input is a byte that picks the site, then for each update: a byte that says how its payload is cut up,
 * a blob that is a PushHeader, and a blob that is repeated to fill the payload. */
#include <stdlib.h>
#include <string.h>

#include "core/checked.h"
#include "core/grow.h"
#include "kernels/totals.h"
#include "rpc/aggregator.h"
#include "rpc/unpack.h"
#include "server/aggregate/fold/partial.h"
#include "server/ingest/upload.h"
#include "server/ingest/validate_staged.h"
#include "server/round/metric_map.h"
#include "tests/fuzz/support/input.h"
#include "tests/fuzz/support/site.h"

enum {
    LARGEST_CUT = 4099
};

static bool read_header(fuzz_site *site, const Fedagg__V1__PushHeader *header, fa_upload *upload,
                        fa_error *err)
{
    fa_metric metrics[FA_MAX_METRICS];
    fa_update_meta meta = {.client = header->client,
                           .weight = header->weight,
                           .metrics = metrics,
                           .metric_count = header->n_metrics,
                           .attempt = header->masked ? header->masked->attempt : 0};
    if (!fa_metric_map_read(header->metrics, header->n_metrics, metrics, err) ||
        !fa_partial_read(header->partial_sum, &meta, metrics, err)) {
        return false;
    }
    upload->update = fa_update_create(site->schema, &site->staging, &meta, header->delta, err);
    bool ok = upload->update != NULL;
    for (size_t i = 0; ok && i < header->n_tensors; i++) {
        fa_tensor sent = fa_tensor_from_wire(header->tensors[i]);
        ok = fa_update_add(upload->update, &sent, err);
    }
    return ok && fa_update_end_header(upload->update, err);
}

static bool unpack_header(fuzz_site *site, fuzz_input packed, fa_upload *upload, fa_error *err)
{
    fa_arena arena = {0};
    const ProtobufCMessage *header =
        fa_unpack(&fedagg__v1__push_header__descriptor, packed.data, packed.size, &arena, err);
    bool ok = header && read_header(site, (const Fedagg__V1__PushHeader *)header, upload, err);
    fa_arena_clear(&arena);
    return ok;
}

static bool admit(fuzz_site *site, fa_upload *upload, fa_error *err)
{
    upload->base = fa_version_retain(&site->base);
    fa_staged_update *update = upload->update;
    /* Asked for at time 0, so it has no patience left, and takes the disk rather than wait for memory. */
    fuzz_require(!fa_upload_needs_stage(upload) ||
                     fa_stage_reserve(&update->stage, fa_update_staged_bytes(update), 0, err) ==
                         FA_ROOM_GRANTED,
                 "there is room for any update of this model");
    return fa_upload_begin(upload, err);
}

static bool receive(fa_upload *upload, fuzz_input pattern, size_t cut, fa_error *err)
{
    fa_staged_update *update = upload->update;
    while (pattern.size > 0 && upload->received < update->meta.payload_bytes) {
        uint8_t bytes[LARGEST_CUT];
        size_t size = fa_min(upload->received < LARGEST_CUT ? cut : LARGEST_CUT,
                             fa_upload_allowance(upload) - upload->received);
        fuzz_require(size > 0, "a stage that has written all it wants to has room");
        for (size_t i = 0; i < size; i++) {
            bytes[i] = pattern.data[(upload->received + i) % pattern.size];
        }
        if (!fa_upload_add(upload, bytes, size, err)) {
            return false;
        }
        while (fa_stage_plan_write(&update->stage)) {
            fuzz_require_ok(fa_stage_write(&update->stage, err), err);
        }
    }
    return fa_upload_end(upload, NULL, err) &&
           (!fa_validate_staged_is_needed(update) ||
            fa_validate_staged(update, upload->base, &upload->at_fault, err));
}

/* Gives NULL for one that is refused, or masked: only a whole group of those can be folded. */
static fa_staged_update *take_update(fuzz_site *site, fuzz_input *input)
{
    size_t cut = (size_t)fuzz_take_byte(input) + 1;
    fuzz_input header = fuzz_take_blob(input);
    fuzz_input pattern = fuzz_take_blob(input);
    fa_upload upload = {0};
    fa_error err = {0};
    fa_staged_update *accepted = NULL;
    if (unpack_header(site, header, &upload, &err) && admit(site, &upload, &err) &&
        receive(&upload, pattern, cut, &err)) {
        if (upload.update->meta.attempt == 0) {
            accepted = upload.update;
            upload.update = NULL;
        }
    } else {
        fuzz_check_refusal(&err);
    }
    fa_upload_clear(&upload);
    return accepted;
}

static void fold_batch(fuzz_site *site, fuzz_input *input, fa_tally *tally)
{
    fa_staged_update *batch[FA_MAX_BATCH];
    size_t count = 0;
    for (size_t i = 0; i < FA_MAX_BATCH && input->size > 0; i++) {
        batch[count] = take_update(site, input);
        count += batch[count] != NULL;
    }
    fuzz_site_fold(site, batch, count);
    for (size_t i = 0; i < count; i++) {
        fa_tally_add(tally, &batch[i]->meta);
        fa_update_free(batch[i]);
    }
}

static void pass_to_parent(fuzz_site *site, const fa_tally *tally)
{
    fa_error err = {0};
    fa_partial *partial = fa_partial_create(&site->aggregate, tally, &err);
    fuzz_require_ok(partial, &err);
    uint8_t *payload = malloc(1);
    fuzz_require(payload, "there is room for a partial sum");
    size_t count;
    size_t size = 0;
    const fa_section *sections = fa_partial_sections(partial, &count);
    for (size_t i = 0; i < count; i++) {
        fuzz_require_ok(FA_RESIZE(payload, size + sections[i].size, &err), &err);
        memcpy(payload + size, sections[i].data, sections[i].size);
        size += sections[i].size;
    }
    Fedagg__V1__PushHeader header = fa_partial_header(partial);
    header.client = "relay";
    fa_upload upload = {0};
    fuzz_require_ok(read_header(site, &header, &upload, &err) && admit(site, &upload, &err) &&
                        receive(&upload, (fuzz_input){payload, size}, LARGEST_CUT, &err),
                    &err);
    fuzz_require(upload.received == size, "a partial sum's header describes its payload");
    fa_upload_clear(&upload);
    free(payload);
    fa_partial_free(partial);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_input input = {data, size};
    fuzz_site *site = fuzz_site_for(fuzz_take_byte(&input));
    fa_tally tally = {0};
    while (input.size > 0) {
        fold_batch(site, &input, &tally);
    }
    if (fa_tally_clients(&tally) <= FA_MAX_ROUND_CLIENTS) { /* which the round sees to */
        pass_to_parent(site, &tally);
    }
    fuzz_site_publish(site);
    return 0;
}
