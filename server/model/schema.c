#include "server/model/schema.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/checked.h"
#include "core/files/safetensors.h"
#include "core/pager.h"
#include "server/model/delta.h"
#include "server/model/hint.h"
#include "server/model/roles.h"

enum {
    SUM_ALIGNMENT = 64
};

double fa_peak_of(const fa_kernel *peak, const void *values, size_t count)
{
    double largest = 0;
    size_t width = fa_dtype_size(peak->params.slots[0].dtype);
    for (size_t done = 0, step; done < count; done += step) {
        const char *next = (const char *)values + done * width;
        step = fa_pager_slice(next, (count - done) * width) / width;
        double found = 0;
        peak->launch(&(fa_launch){.peak = {.count = step, .values = next, .peak = &found}});
        largest = fmax(largest, found);
    }
    return largest;
}

/* Widest first, and otherwise as they came. A file cannot keep the order of empty tensors, so they go last,
 * by name: stored records refer to tensors by their place, which must be the same after a restart. */
static int compare_tensors(const void *left, const void *right)
{
    const fa_tensor *a = *(const fa_tensor *const *)left;
    const fa_tensor *b = *(const fa_tensor *const *)right;
    size_t a_width = fa_tensor_elements(a) > 0 ? fa_dtype_size(a->dtype) : 0;
    size_t b_width = fa_tensor_elements(b) > 0 ? fa_dtype_size(b->dtype) : 0;
    if (a_width != b_width) {
        return a_width > b_width ? -1 : 1;
    }
    return a_width == 0 ? strcmp(a->name, b->name) : (a > b) - (a < b);
}

static bool add_in_order(fa_model *model, const fa_model *source, fa_error *err)
{
    size_t count = fa_model_count(source);
    const fa_tensor **order = calloc(count + 1, sizeof *order);
    if (!order) {
        return fa_fail_memory(err);
    }
    for (size_t i = 0; i < count; i++) {
        order[i] = &fa_model_tensors(source)[i];
    }
    qsort(order, count, sizeof *order, compare_tensors);
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++) {
        ok = fa_model_add(model, order[i], err);
    }
    free(order);
    return ok;
}

static const fa_kernel *match_abstract(const fa_schema *schema, const fa_op *op, const fa_operands *operands,
                                       const fa_abstract *abstract, fa_error *err)
{
    const fa_kernel *kernel = fa_factory_match(schema->rules.factory, op->name, &abstract->params, err);
    if (!kernel) {
        fa_fail_within(err, "tensor '%s'", (operands->sent ? operands->sent : operands->model)->name);
    }
    return kernel;
}

const fa_kernel *fa_schema_match(const fa_schema *schema, const fa_op *op, const fa_operands *operands,
                                 fa_abstract *abstract, fa_error *err)
{
    return op->infer_abstract(operands, abstract, err) ? match_abstract(schema, op, operands, abstract, err)
                                                       : NULL;
}

const fa_kernel *fa_schema_match_fold(const fa_schema *schema, const fa_entry *entry,
                                      const fa_operands *operands, fa_abstract *abstract, fa_error *err)
{
    if (!schema->fold_op->infer_abstract(operands, abstract, err)) {
        return NULL;
    }
    bool as_stored = operands->sent->layout == FA_DENSE && operands->sent->dtype == entry->tensor->dtype;
    return as_stored ? entry->fold : match_abstract(schema, schema->fold_op, operands, abstract, err);
}

static bool choose_sum_kernels(const fa_schema *schema, fa_entry *entry, const fa_operands *operands,
                               fa_error *err)
{
    fa_abstract abstract;
    entry->sum_dtype = fa_sum_dtype(entry->tensor->dtype, schema->rules.accumulate);
    entry->fold_dtype = fa_fold_dtype(operands);
    entry->fold = fa_schema_match(schema, schema->fold_op, operands, &abstract, err);
    fa_operands unsent = *operands;
    unsent.sent = NULL;
    entry->merge =
        entry->fold ? fa_schema_match(schema, fa_op_find(FA_OP_MERGE), &unsent, &abstract, err) : NULL;
    if (!entry->merge || entry->fold_dtype != FA_BINNED) {
        return entry->merge != NULL;
    }
    entry->collapse = fa_schema_match(schema, fa_op_find(FA_OP_COLLAPSE), operands, &abstract, err);
    return entry->collapse != NULL;
}

static bool choose_kernels(const fa_schema *schema, fa_entry *entry, fa_error *err)
{
    fa_operands operands = {.model = entry->tensor,
                            .sent = entry->tensor,
                            .accumulate = schema->rules.accumulate,
                            .weight = 1,
                            .binned = schema->rules.binned};
    fa_abstract abstract;
    if (!choose_sum_kernels(schema, entry, &operands, err)) {
        return false;
    }
    entry->mean = fa_schema_match(schema, fa_op_find(FA_OP_MEAN), &operands, &abstract, err);
    if (!entry->mean || !fa_dtype_is_float(entry->tensor->dtype)) {
        return entry->mean != NULL;
    }
    entry->peak = fa_schema_match(schema, fa_op_find(FA_OP_PEAK), &operands, &abstract, err);
    return entry->peak != NULL;
}

bool fa_is_control_name(const char *name)
{
    return strncmp(name, FA_CONTROL_PREFIX, strlen(FA_CONTROL_PREFIX)) == 0;
}

static void classify(const fa_schema_rules *rules, const fa_role_set *set, fa_entry *entry)
{
    if (rules->has_controls && fa_is_control_name(entry->tensor->name)) {
        entry->purpose = FA_CONTROL;
        return;
    }
    entry->purpose = !fa_dtype_is_float(entry->tensor->dtype) ? FA_COUNTER
                     : set->statistic                         ? FA_STATISTIC
                                                              : FA_PARAMETER;
    entry->local = set->local;
    entry->withheld = set->withheld && set->local;
    entry->frozen = set->local || set->frozen || fa_dtype_is_opaque(entry->tensor->dtype) ||
                    (entry->purpose == FA_COUNTER && rules->freeze_counters);
}

static bool add_entry(fa_schema *schema, const fa_tensor *tensor, const fa_role_set *set, fa_error *err)
{
    fa_entry *entry = &schema->entries[schema->count++];
    *entry = (fa_entry){.tensor = tensor,
                        .elements = fa_tensor_dense_bytes(tensor) / fa_dtype_size(tensor->dtype),
                        .offset = schema->bytes,
                        .bytes = fa_tensor_dense_bytes(tensor),
                        .sum_offset = schema->sum_bytes};
    if (!fa_dtype_is_opaque(tensor->dtype) && !choose_kernels(schema, entry, err)) {
        return false;
    }
    classify(&schema->rules, set, entry);
    schema->has_withheld |= entry->withheld;
    entry->non_finite =
        !entry->frozen && entry->peak && isinf(fa_peak_of(entry->peak, tensor->values, entry->elements));
    entry->frozen |= entry->non_finite;
    entry->may_be_shorter = !entry->frozen && entry->elements > 0 && schema->rules.may_be_shorter &&
                            schema->rules.may_be_shorter(tensor, &entry->short_axis);
    schema->bytes += entry->bytes;
    entry->delta_offset = schema->delta_bytes;
    entry->delta_bytes = fa_delta_part_bytes(&schema->rules, entry);
    schema->delta_bytes += entry->delta_bytes;
    if (!entry->frozen) {
        schema->sum_bytes += fa_round_up(entry->elements * fa_dtype_size(entry->fold_dtype), SUM_ALIGNMENT);
    }
    return true;
}

static bool add_tied_name(fa_schema *schema, fa_entry *entry, const char *name, fa_error *err)
{
    char *copy = strdup(name);
    fa_map_slot *slot = copy ? fa_map_add(&schema->tied, copy, err) : NULL;
    if (!slot) {
        free(copy);
        return fa_fail_memory(err);
    }
    slot->index = entry->first_name + entry->name_count++;
    schema->names[slot->index] = (fa_tensor_name){copy, entry};
    return true;
}

static fa_entry *entry_named(const fa_schema *schema, const json_t *name)
{
    return &schema->entries[fa_model_find(schema->model, json_string_value(name)) -
                            fa_model_tensors(schema->model)];
}

static bool list_names(fa_schema *schema, json_t *tied, fa_error *err)
{
    schema->names = calloc(schema->count + json_object_size(tied), sizeof *schema->names);
    if (!schema->names) {
        return fa_fail_memory(err);
    }
    const char *name;
    const json_t *target;
    json_object_foreach (tied, name, target) {
        entry_named(schema, target)->name_count++;
    }
    for (fa_entry *entry = schema->entries; entry < schema->entries + schema->count; entry++) {
        entry->first_name = schema->name_count;
        schema->name_count += 1 + entry->name_count;
        schema->names[entry->first_name] = (fa_tensor_name){entry->tensor->name, entry};
        entry->name_count = 1;
    }
    bool ok = true;
    json_object_foreach (tied, name, target) {
        ok = ok && add_tied_name(schema, entry_named(schema, target), name, err);
    }
    return ok;
}

static bool add_entries(fa_schema *schema, const fa_roles *roles, fa_error *err)
{
    size_t count = fa_model_count(schema->model);
    schema->entries = calloc(count, sizeof *schema->entries);
    bool ok = schema->entries || fa_fail_memory(err);
    for (size_t i = 0; ok && i < count; i++) {
        ok = add_entry(schema, &fa_model_tensors(schema->model)[i], &roles->of[i], err);
    }
    schema->statistics_unknown = roles->statistics_unknown;
    return ok && list_names(schema, roles->tied, err);
}

static bool describe(fa_schema *schema, const fa_model *source, fa_error *err)
{
    schema->model = fa_model_create(err);
    bool is_copied = schema->model && add_in_order(schema->model, source, err) &&
                     fa_copy_metadata(schema->model, source, fa_is_lasting_metadata, err);
    json_t *record = is_copied ? fa_roles_parse(schema->model, err) : NULL;
    fa_roles roles = {0};
    bool ok = record && fa_roles_read(&roles, schema->model, record, &schema->rules, err) &&
              add_entries(schema, &roles, err);
    fa_roles_clear(&roles);
    json_decref(record);
    if (!ok) {
        return false;
    }
    schema->header_digest = fa_model_header_digest(schema->model);
    schema->listing = fa_safetensors_list(schema->model, err);
    return schema->listing != NULL;
}

fa_schema *fa_schema_create(const fa_model *source, const fa_schema_rules *rules, fa_error *err)
{
    fa_schema *schema = calloc(1, sizeof *schema);
    if (!schema) {
        fa_fail_memory(err);
        return NULL;
    }
    schema->rules = *rules;
    schema->fold_op = fa_op_find(FA_OP_FEDAVG);
    if (!describe(schema, source, err) || (rules->check_model && !rules->check_model(schema, err))) {
        fa_schema_free(schema);
        return NULL;
    }
    return schema;
}

bool fa_schema_copy_values(fa_schema *schema, const fa_model *source, fa_error *err)
{
    schema->values = fa_model_allocate(schema->model, err);
    for (size_t i = 0; schema->values && i < schema->count; i++) {
        const fa_entry *entry = &schema->entries[i];
        if (entry->bytes > 0 && !entry->withheld) {
            fa_pager_copy(schema->values + entry->offset, fa_model_find(source, entry->tensor->name)->values,
                          entry->bytes);
        }
    }
    return schema->values != NULL;
}

bool fa_schema_replace_values(const fa_schema *schema, const fa_model *version, fa_error *err)
{
    if (!fa_digest_equal(fa_model_header_digest(version), schema->header_digest)) {
        return fa_fail(err, FA_CORRUPT, "a version's file does not fit the model");
    }
    const char *values = fa_model_tensors(version)->values;
    for (const fa_entry *entry = schema->entries; entry < schema->entries + schema->count; entry++) {
        if (!entry->frozen) {
            fa_pager_copy(schema->values + entry->offset, values + entry->offset, entry->bytes);
        }
    }
    return true;
}

void fa_schema_free(fa_schema *schema)
{
    if (!schema) {
        return;
    }
    for (size_t i = 0; i < schema->tied.capacity; i++) {
        free((void *)schema->tied.slots[i].key);
    }
    fa_map_clear(&schema->tied);
    fa_model_free(schema->model);
    free(schema->names);
    free(schema->entries);
    free(schema->listing);
    free(schema);
}

const fa_tensor_name *fa_schema_look_up(const fa_schema *schema, const char *name)
{
    const fa_tensor *tensor = fa_model_find(schema->model, name);
    if (tensor) {
        return &schema->names[schema->entries[tensor - fa_model_tensors(schema->model)].first_name];
    }
    const fa_map_slot *slot = fa_map_find(&schema->tied, name);
    return slot ? &schema->names[slot->index] : NULL;
}

const fa_tensor_name *fa_schema_find(const fa_schema *schema, const fa_tensor *wanted, fa_error *err)
{
    const fa_tensor_name *name = fa_schema_look_up(schema, wanted->name);
    if (!name && fa_check_tensor_name(wanted->name, err)) {
        fa_hint_unknown_tensor(schema->model, wanted, err);
    }
    return name;
}
