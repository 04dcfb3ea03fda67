#include "server/ingest/update.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "core/checked.h"
#include "core/grow.h"
#include "core/names.h"
#include "kernels/fedavg/fedavg.h"
#include "kernels/masked_sum/masked_sum.h"
#include "secure/numbers.h"

/* A site's local tensors may be larger than the model's, but skipping them must come to an end. */
#define SPARE_LOCAL_BYTES (UINT64_C(4) << 30)

/* The header's hash is stored with each receipt, so what goes into it must not change. */
static uint64_t hash_of(const void *data, size_t size)
{
    uint64_t hash;
    memcpy(&hash, fa_digest_of(data, size).bytes, sizeof hash);
    return hash;
}

static uint64_t hash_named(const char *name, double value)
{
    struct {
        uint64_t name;
        double value;
    } pair = {hash_of(name, strlen(name)), value + 0.0}; /* -0 is 0 */
    return hash_of(&pair, sizeof pair);
}

/* A sum, since a map's entries come in any order. The factors keep a name's two numbers apart. */
static uint64_t hash_meta(const fa_update_meta *meta)
{
    uint64_t hash = hash_named("", meta->weight);
    for (size_t i = 0; i < meta->metric_count; i++) {
        hash += hash_named(meta->metrics[i].name, meta->metrics[i].value);
        hash += meta->relayed > 0 ? 3 * hash_named(meta->metrics[i].name, meta->metrics[i].weight) : 0;
    }
    hash += meta->attempt != 0 ? hash_of((uint64_t[]){meta->attempt, meta->check_word}, 2 * sizeof hash) : 0;
    return hash + (meta->relayed > 0 ? 3 * hash_named("", (double)meta->relayed) : 0);
}

static uint64_t hash_part(const fa_staged_update *update, const fa_part *part)
{
    uint64_t words[] = {update->meta.header_hash,
                        (uint64_t)(part->entry - update->schema->entries),
                        part->dtype,
                        part->key_dtype,
                        part->layout,
                        fa_part_entries(part),
                        part->block,
                        part->is_delta};
    return hash_of(words, sizeof words);
}

static bool charge(fa_staged_update *update, uint64_t bytes, fa_error *err)
{
    if (!fa_budget_charge_header(update->stage.staging->budget, bytes, err)) {
        return false;
    }
    update->charged += bytes;
    return true;
}

static size_t meta_bytes(const fa_update_meta *meta)
{
    size_t bytes = strlen(meta->client) + 1;
    for (size_t i = 0; i < meta->metric_count; i++) {
        bytes += sizeof(fa_metric) + strlen(meta->metrics[i].name) + 1;
    }
    return bytes;
}

/* Copies what the metadata points to into `memory`, which has meta_bytes. */
static void copy_meta_into(fa_update_meta *meta, void *memory)
{
    fa_metric *metrics = memory;
    char *text = (char *)(metrics + meta->metric_count);
    for (size_t i = 0; i < meta->metric_count; i++) {
        metrics[i] = meta->metrics[i];
        metrics[i].name = text;
        text = stpcpy(text, meta->metrics[i].name) + 1;
    }
    meta->metrics = metrics;
    meta->client = memcpy(text, meta->client, strlen(meta->client) + 1);
}

fa_staged_update *fa_update_create(const fa_schema *schema, fa_staging *staging, const fa_update_meta *meta,
                                   bool delta, fa_error *err)
{
    if (!fa_check_update_meta(meta, err)) {
        return NULL;
    }
    size_t seen_words = fa_divide_up(schema->count + schema->name_count, 64);
    size_t bytes = sizeof(fa_staged_update) + seen_words * sizeof(uint64_t) + meta_bytes(meta);
    fa_staged_update *update = calloc(1, bytes);
    if (!update) {
        fa_fail_memory(err);
        return NULL;
    }
    update->schema = schema;
    update->delta = delta;
    for (size_t purpose = 0; purpose < FA_PURPOSES; purpose++) {
        update->terms[purpose] = (fa_term){meta->weight, 1};
    }
    update->seen = (uint64_t *)(update + 1);
    update->meta = *meta;
    update->meta.payload_bytes = 0;
    update->meta.header_hash = hash_meta(meta);
    copy_meta_into(&update->meta, update->seen + seen_words);
    fa_stage_init(&update->stage, staging);
    sem_init(&update->released, 0, 0);
    if (!charge(update, bytes, err)) {
        fa_update_free(update);
        return NULL;
    }
    return update;
}

/* Returns whether the bit was set already. */
static bool mark_seen(fa_staged_update *update, size_t index)
{
    uint64_t bit = UINT64_C(1) << index % 64;
    bool was_seen = update->seen[index / 64] & bit;
    update->seen[index / 64] |= bit;
    return was_seen;
}

/* Grows an array that is full to four times its size, within `least` and `most` items, and charges the
 * budget. */
static bool grow(fa_staged_update *update, void *array_variable, size_t item_size, size_t *capacity,
                 size_t least, size_t most, fa_error *err)
{
    size_t wanted = fa_min(most, fa_max(4 * *capacity, least));
    bool ok = charge(update, (wanted - *capacity) * item_size, err) &&
              fa_resize(array_variable, wanted, item_size, err);
    *capacity = ok ? wanted : *capacity;
    return ok;
}

static bool add_part(fa_staged_update *update, const fa_part *part, fa_error *err)
{
    if (update->part_count == update->part_capacity &&
        !grow(update, &update->parts, sizeof *part, &update->part_capacity, 256, update->schema->count,
              err)) {
        return false;
    }
    update->parts[update->part_count++] = *part;
    update->elements += part->fold ? part->value_count : 0;
    return true;
}

static bool choose_peak(const fa_schema *schema, fa_part *part, fa_error *err)
{
    fa_dtype dtype = part->layout == FA_BLOCKS ? part->key_dtype : part->dtype;
    if (dtype == FA_EXACT || dtype == FA_BINNED) {
        return true;
    }
    if (dtype == part->entry->tensor->dtype && dtype != FA_BOOL) { /* the usual case */
        part->peak = part->entry->peak;
        return true;
    }
    fa_tensor checked = {.name = part->entry->tensor->name, .dtype = dtype};
    fa_abstract abstract;
    part->peak =
        fa_schema_match(schema, fa_op_find(FA_OP_PEAK), &(fa_operands){.sent = &checked}, &abstract, err);
    return part->peak != NULL;
}

static void describe_layout(const fa_tensor *sent, const fa_extent *extent, fa_part *part)
{
    part->dtype = sent->dtype;
    part->layout = sent->layout;
    part->key_dtype = fa_part_is_indexed(part) ? sent->index_dtype : sent->layout == FA_SUM ? FA_U64 : FA_F32;
    part->block = sent->layout == FA_BLOCKS ? sent->block : 0;
    part->key_count = extent->key_count;
    part->value_count = extent->value_count;
}

/* Whether the tensor has the model's shape, but for the axis along which the rule lets it be shorter. */
static bool differs_only_in_rank(const fa_entry *entry, const fa_tensor *sent)
{
    const fa_tensor *model = entry->tensor;
    bool fits = entry->may_be_shorter && sent->rank == model->rank;
    for (size_t i = 0; fits && i < model->rank; i++) {
        fits = sent->shape[i] == model->shape[i] || i == entry->short_axis;
    }
    return fits;
}

/* Such a tensor is a factor of a low-rank product. Its values have no fixed meaning from one version to the
 * next, so it cannot come as a delta. An abstention's values are never read. */
static bool check_factor(const fa_staged_update *update, const fa_entry *entry, const fa_tensor *sent,
                         fa_error *err)
{
    uint64_t rank = sent->shape[entry->short_axis], most = entry->tensor->shape[entry->short_axis];
    if (rank == 0 || rank > most) {
        return fa_fail(err, FA_SHAPE_MISMATCH,
                       "tensor '%s' has rank %" PRIu64
                       ", but this run takes ranks from 1 to its model's %" PRIu64,
                       sent->name, rank, most);
    }
    return (sent->layout == FA_DENSE && !update->delta) || (update->meta.weight == 0 && rank == most) ||
           fa_fail(
               err, FA_TYPE_MISMATCH,
               "tensor '%s' came compressed or as a delta, but this run rotates its factors in every round, "
               "so it needs their plain values; turn compression off",
               sent->name);
}

fa_dtype fa_masked_word(const fa_entry *entry)
{
    return fa_secure_word(entry->tensor->dtype, entry->purpose == FA_STATISTIC);
}

/* Masked words can have any value, so there is nothing to check in the payload. */
static bool describe_masked(const fa_schema *schema, const fa_tensor *sent, fa_part *part, fa_error *err)
{
    const fa_entry *entry = part->entry;
    fa_operands operands = {entry->tensor, sent, fa_masked_word(entry), .frozen = entry->frozen};
    fa_abstract abstract;
    part->fold = fa_schema_match(schema, fa_op_find(FA_OP_MASKED_SUM), &operands, &abstract, err);
    if (part->fold) {
        describe_layout(sent, &abstract.extent, part);
    }
    return part->fold != NULL;
}

/* Such a tensor is frozen, so its bytes are only compared with the model's. */
static bool describe_opaque(const fa_operands *operands, fa_part *part, fa_error *err)
{
    fa_abstract abstract;
    if (!fa_fedavg_infer_abstract(operands, &abstract, err)) {
        return false;
    }
    part->known = FA_VALUE_UNCHANGED;
    describe_layout(operands->sent, &abstract.extent, part);
    return true;
}

static bool describe_part(const fa_staged_update *update, const fa_tensor *sent, fa_part *part, fa_error *err)
{
    if (update->meta.attempt != 0) {
        return describe_masked(update->schema, sent, part, err);
    }
    const fa_schema *schema = update->schema;
    fa_tensor expected = *part->entry->tensor;
    if (differs_only_in_rank(part->entry, sent)) {
        if (!check_factor(update, part->entry, sent, err)) {
            return false;
        }
        expected.shape = sent->shape;
    }
    fa_operands operands = {
        .model = &expected,
        .sent = sent,
        .accumulate = schema->rules.accumulate,
        .binned = schema->rules.binned,
        .weight = part->entry->local ? 0 : update->meta.weight, /* ignored, as an abstention is */
        .delta = update->delta,
        .frozen = part->entry->frozen && !part->entry->local};
    if (fa_dtype_is_opaque(expected.dtype)) {
        return describe_opaque(&operands, part, err);
    }
    fa_abstract abstract;
    const fa_kernel *fold = update->meta.relayed > 0
                                ? fa_schema_match(schema, fa_op_find(FA_OP_MERGE), &operands, &abstract, err)
                                : fa_schema_match_fold(schema, part->entry, &operands, &abstract, err);
    if (!fold) {
        return false;
    }
    part->known = fa_fedavg_infer_value(&operands, &abstract);
    part->fold = part->known == FA_VALUE_UNKNOWN && !part->entry->may_be_shorter ? fold : NULL;
    describe_layout(sent, &abstract.extent, part);
    part->is_delta = abstract.is_delta;
    return choose_peak(schema, part, err);
}

/* A local tensor's type and shape are its site's own business. */
static bool describe_local(const fa_staged_update *update, const fa_tensor *sent, fa_part *part,
                           fa_error *err)
{
    fa_extent extent;
    if (!fa_tensor_measure(sent, &extent, err)) {
        return false;
    }
    describe_layout(sent, &extent, part);
    part->is_delta = sent->layout != FA_DENSE || (update->delta && fa_dtype_is_float(sent->dtype));
    return true;
}

/* Clients leave statistics uncompressed, if they know which they are. For any other client,
 * fa_validate_staged looks at the values. */
static bool check_compression(const fa_staged_update *update, fa_part *part, fa_error *err)
{
    const fa_entry *entry = part->entry;
    bool is_unknown = update->schema->statistics_unknown;
    if (!part->fold || !part->is_delta || !(entry->purpose == FA_STATISTIC || is_unknown)) {
        return true;
    }
    part->may_spoil_variance = part->layout != FA_SUM && (part->layout != FA_DENSE ||
                                                          fa_dtype_size(part->dtype) < fa_dtype_size(FA_F32));
    return !is_unknown || part->layout != FA_BLOCKS ||
           fa_fail(err, FA_TYPE_MISMATCH,
                   "tensor '%s' came as %s, but the model's tensors are named only by position, so it may be "
                   "a running statistic; send it uncompressed, or start a run with --statistics",
                   entry->tensor->name, part->dtype == FA_I4 ? "int4" : "int8");
}

/* Most updates keep the model's order, and a look at the next entry is cheaper than a search. */
static const fa_tensor_name *find_name(const fa_staged_update *update, const fa_tensor *sent, fa_error *err)
{
    const fa_schema *schema = update->schema;
    const fa_entry *next =
        update->part_count > 0 ? update->parts[update->part_count - 1].entry + 1 : schema->entries;
    bool in_order = next < schema->entries + schema->count && strcmp(next->tensor->name, sent->name) == 0;
    return in_order ? &schema->names[next->first_name] : fa_schema_find(schema, sent, err);
}

static uint64_t bytes_of(const fa_part *part)
{
    return fa_part_key_bytes(part) + fa_values_bytes(part->dtype, part->value_count);
}

static bool add_span(fa_staged_update *update, const fa_part *part, bool is_skipped, fa_error *err)
{
    const fa_schema *schema = update->schema;
    if (update->span_count == update->span_capacity &&
        !grow(update, &update->spans, sizeof *update->spans, &update->span_capacity, 16, schema->name_count,
              err)) {
        return false;
    }
    uint64_t bytes = bytes_of(part);
    update->spans[update->span_count++] =
        (fa_payload_range){part->entry, update->meta.payload_bytes, bytes, is_skipped};
    update->skipped_bytes += is_skipped ? bytes : 0;
    update->local_bytes += part->entry->local ? bytes : 0;
    return update->local_bytes <= schema->bytes + SPARE_LOCAL_BYTES ||
           fa_fail(err, FA_LIMIT_EXCEEDED,
                   "the update's local tensors are over %s larger than the whole model; leave them out",
                   fa_name_bytes(SPARE_LOCAL_BYTES).text);
}

static bool add(fa_staged_update *update, const fa_tensor *sent, bool is_stored, fa_error *err)
{
    const fa_schema *schema = update->schema;
    const fa_tensor_name *name = find_name(update, sent, err);
    if (!name) {
        return false;
    }
    if (mark_seen(update, schema->count + (size_t)(name - schema->names))) {
        return fa_fail(err, FA_REPEATED_TENSOR, "tensor '%s' is in the update twice", name->text);
    }
    fa_part part = {.entry = name->entry, .offset = fa_update_staged_bytes(update)};
    bool is_repeat = mark_seen(update, (size_t)(part.entry - schema->entries));
    bool is_local = part.entry->local && !is_stored;
    bool is_skipped = is_local || is_repeat;
    bool has_span = is_local || (part.entry->name_count > 1 && !is_stored);
    if (!(is_local ? describe_local : describe_part)(update, sent, &part, err) ||
        (!is_stored && !check_compression(update, &part, err)) ||
        (has_span && !add_span(update, &part, is_skipped, err)) ||
        (!is_skipped && !add_part(update, &part, err))) {
        return false;
    }
    update->repeats_tied |= is_repeat && !is_local;
    update->meta.header_hash = hash_part(update, &part);
    update->meta.payload_bytes += bytes_of(&part);
    return true;
}

bool fa_update_add(fa_staged_update *update, const fa_tensor *sent, fa_error *err)
{
    return add(update, sent, false, err);
}

bool fa_update_add_stored(fa_staged_update *update, const fa_tensor *sent, fa_error *err)
{
    return add(update, sent, true, err);
}

/* A partial sum has weight and no tensors if its clients sent only frozen or local ones. */
bool fa_update_end_header(fa_staged_update *update, fa_error *err)
{
    return update->part_count + update->span_count > 0 || update->meta.weight == 0 ||
           update->meta.relayed > 0 ||
           fa_fail(err, FA_SIZE_MISMATCH, "the update has no tensors; to abstain, give it a weight of 0");
}

bool fa_update_charge_ring(fa_staged_update *update)
{
    const fa_room *room = &update->stage.room;
    if (!room->is_ring || room->capacity != FA_SMALLEST_RING) {
        return true;
    }
    fa_error ignored;
    update->ring_is_charged = update->ring_is_charged || charge(update, room->capacity, &ignored);
    return update->ring_is_charged;
}

void fa_update_rest(fa_staged_update *update)
{
    fa_stage_rest(&update->stage);
    fa_budget_return_header(update->stage.staging->budget, update->charged);
    update->charged = 0;
}

fa_payload_file fa_update_release(fa_staged_update *update)
{
    fa_payload_file file = fa_stage_release(&update->stage);
    fa_budget_return_header(update->stage.staging->budget, update->charged);
    fa_version_release(update->base);
    sem_destroy(&update->released);
    free(update->parts);
    free(update->spans);
    free(update);
    return file;
}

void fa_update_free(fa_staged_update *update)
{
    if (update) {
        fa_staging *staging = update->stage.staging;
        fa_payload_remove(staging, fa_update_release(update));
    }
}
