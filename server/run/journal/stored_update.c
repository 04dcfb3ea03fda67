#include "server/run/journal/stored_update.h"

#include <stdlib.h>
#include <string.h>

#include "core/checked.h"
#include "rpc/aggregator.h"
#include "server/ingest/validate_stream.h"

enum {
    PART_INDEX,
    PART_DTYPE,
    PART_LAYOUT,
    PART_KEY_DTYPE,
    PART_ENTRIES,
    PART_BLOCK,
    PART_FIELDS
};

enum {
    CHECKED_AT_ONCE = 1 << 20
};

/* ---- Writing */

static bool write_to_segment(const fa_staged_update *update, Fedagg__Store__Entry *entry, fa_records *segment,
                             fa_error *err)
{
    Fedagg__Store__Update stored = FEDAGG__STORE__UPDATE__INIT;
    stored.entry = entry;
    stored.delta = update->delta;
    stored.file = update->stage.file.number;
    if (stored.file == 0) {
        stored.payload = (ProtobufCBinaryData){update->stage.size, (uint8_t *)update->stage.room.memory};
    }
    if (update->skipped_bytes > 0) {
        stored.staged_digest = fa_digest_as_bytes(&update->staged_digest);
    }
    stored.n_parts = update->part_count * PART_FIELDS;
    stored.parts = calloc(stored.n_parts + 1, sizeof *stored.parts);
    if (!stored.parts) {
        return fa_fail_memory(err);
    }
    for (size_t i = 0; i < update->part_count; i++) {
        const fa_part *part = &update->parts[i];
        uint64_t *fields = stored.parts + i * PART_FIELDS;
        fields[PART_INDEX] = (uint64_t)(part->entry - update->schema->entries);
        fields[PART_DTYPE] = part->dtype;
        fields[PART_LAYOUT] = part->layout;
        fields[PART_KEY_DTYPE] = part->key_dtype;
        fields[PART_ENTRIES] = fa_part_entries(part);
        fields[PART_BLOCK] = part->block;
    }
    bool ok = fa_records_append_message(segment, &stored.base, err);
    free(stored.parts);
    return ok;
}

bool fa_update_write(const fa_staged_update *update, uint64_t position, fa_records *ledger,
                     fa_records *segment, fa_error *err)
{
    fa_stored_entry entry;
    fa_entry_describe(&update->meta, update->elapsed, &entry);
    entry.message.position = position;
    return fa_records_append_message(ledger, &entry.message.base, err) &&
           (!segment || write_to_segment(update, &entry.message, segment, err));
}

/* ---- Reading */

static bool read_parts(fa_staged_update *update, const Fedagg__Store__Update *stored, fa_error *err)
{
    for (size_t i = 0; i + PART_FIELDS <= stored->n_parts; i += PART_FIELDS) {
        const uint64_t *fields = stored->parts + i;
        if (fields[PART_INDEX] >= update->schema->count) {
            return fa_fail(err, FA_CORRUPT, "it is corrupt: an update has a tensor that the model does not");
        }
        const fa_entry *entry = &update->schema->entries[fields[PART_INDEX]];
        fa_tensor sent = *entry->tensor;
        sent.dtype = (fa_dtype)fields[PART_DTYPE];
        sent.layout = (fa_layout)fields[PART_LAYOUT];
        sent.index_dtype = (fa_dtype)fields[PART_KEY_DTYPE];
        sent.entries = fields[PART_ENTRIES];
        sent.block = (uint32_t)fields[PART_BLOCK];
        uint64_t shape[FA_MAX_RANK];
        if (entry->may_be_shorter && sent.layout == FA_DENSE && sent.entries > 0) {
            sent.shape = memcpy(shape, sent.shape, sent.rank * sizeof *shape);
            shape[entry->short_axis] = sent.entries / (entry->elements / shape[entry->short_axis]);
        }
        if (!fa_update_add_stored(update, &sent, err)) {
            return false;
        }
    }
    return true;
}

/* The parts alone add up to less than the client sent, and to another header. */
static bool read_skipped(fa_staged_update *update, const Fedagg__Store__Update *stored,
                         const fa_update_meta *meta, fa_error *err)
{
    if (stored->staged_digest.len == 0) {
        return true;
    }
    if (stored->staged_digest.len != sizeof(fa_digest) || meta->payload_bytes <= update->meta.payload_bytes) {
        return fa_fail(err, FA_CORRUPT, "it is corrupt: an update is malformed");
    }
    memcpy(update->staged_digest.bytes, stored->staged_digest.data, sizeof(fa_digest));
    update->skipped_bytes = meta->payload_bytes - update->meta.payload_bytes;
    update->meta.payload_bytes = meta->payload_bytes;
    update->meta.header_hash = meta->header_hash;
    return true;
}

/* Hashes the payload, and also validates it, because the kernels trust every index. A failure to validate
 * goes to `invalid`, since a digest that does not match explains more. */
static bool scan_payload(fa_staged_update *update, fa_digest *digest, fa_error *invalid, fa_error *err)
{
    const fa_stage *stage = &update->stage;
    fa_validator validator;
    fa_validator_init(&validator, update, NULL);
    fa_hasher *hasher = fa_hasher_create(err);
    void *scratch = malloc(CHECKED_AT_ONCE);
    bool ok = (hasher && scratch) || fa_fail_memory(err);
    bool is_valid = stage->size == fa_update_staged_bytes(update);
    for (uint64_t at = 0; ok && at < stage->size; at += CHECKED_AT_ONCE) {
        size_t size = fa_min(stage->size - at, CHECKED_AT_ONCE);
        const void *data = fa_stage_view(stage, at, size, 1, scratch, err);
        ok = data != NULL;
        fa_hasher_add(hasher, data, ok ? size : 0);
        is_valid = is_valid && ok && fa_validator_feed(&validator, data, size, invalid);
    }
    if (ok) {
        *digest = fa_hasher_digest(hasher);
    }
    free(scratch);
    fa_hasher_free(hasher);
    return ok;
}

static bool read_payload(fa_staged_update *update, const Fedagg__Store__Update *stored, fa_error *err)
{
    fa_stage *stage = &update->stage;
    uint64_t size = fa_update_staged_bytes(update);
    if (size == 0 || update->meta.weight == 0) {
        return true;
    }
    bool adopted = stored->file > 0
                       ? fa_stage_adopt_file(stage, (fa_payload_file){stored->file, size}, err)
                       : fa_stage_adopt_bytes(stage, stored->payload.data, stored->payload.len, err);
    fa_digest digest;
    fa_error invalid = {FA_OK};
    if (!adopted || !scan_payload(update, &digest, &invalid, err)) {
        return false;
    }
    if (stage->size != size || !fa_digest_equal(digest, *fa_update_staged_digest(update))) {
        return fa_fail(err, FA_CORRUPT, "%s is corrupt: it does not match its digest",
                       stored->file > 0 ? fa_payload_path(stage->staging->directory.text, stored->file).text
                                        : "it");
    }
    return invalid.code == FA_OK || fa_fail(err, FA_CORRUPT, "it is corrupt: %s", invalid.message);
}

fa_staged_update *fa_update_read(const Fedagg__Store__Update *stored, const fa_ledger_entry *entry,
                                 const fa_schema *schema, fa_staging *staging, fa_error *err)
{
    fa_staged_update *update = fa_update_create(schema, staging, &entry->meta, stored->delta, err);
    if (update && read_parts(update, stored, err) && read_skipped(update, stored, &entry->meta, err) &&
        read_payload(update, stored, err)) {
        update->position = entry->position;
        return update;
    }
    if (update) {
        fa_update_release(update);
    }
    fa_fail_within(err, "the update from '%s'", entry->meta.client);
    return NULL;
}
