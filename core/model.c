#include "core/model.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "core/grow.h"
#include "core/map.h"
#include "core/names.h"
#include "core/pager.h"
#include "core/text.h"

typedef struct region {
    struct region *next;
    void *pages;
    uint64_t size;
} region;

struct fa_model {
    fa_tensor *tensors; /* each `shape` is an allocation that holds the name too */
    size_t tensor_capacity;
    fa_map tensor_index;
    uint64_t bytes;

    fa_text_pair *metadata;
    size_t metadata_capacity;
    fa_map metadata_index;
    size_t metadata_bytes;

    region *regions;
};

fa_model *fa_model_create(fa_error *err)
{
    fa_model *model = calloc(1, sizeof *model);
    if (!model) {
        fa_fail_memory(err);
    }
    return model;
}

void fa_model_free(fa_model *model)
{
    if (!model) {
        return;
    }
    for (size_t i = 0; i < model->tensor_index.count; i++) {
        free((void *)model->tensors[i].shape);
    }
    for (size_t i = 0; i < model->metadata_index.count; i++) {
        free((void *)model->metadata[i].key);
        free((void *)model->metadata[i].value);
    }
    while (model->regions) {
        region *first = model->regions;
        model->regions = first->next;
        fa_pager_free(first->pages, first->size);
        free(first);
    }
    fa_map_clear(&model->tensor_index);
    fa_map_clear(&model->metadata_index);
    free(model->tensors);
    free(model->metadata);
    free(model);
}

static bool check_addition(const fa_model *model, const fa_tensor *tensor, fa_error *err)
{
    fa_extent extent;
    if (!fa_tensor_measure(tensor, &extent, err)) {
        return false;
    }
    if (tensor->layout != FA_DENSE) {
        return fa_fail(err, FA_MALFORMED, "tensor '%s' is %s, but a model's tensors are dense", tensor->name,
                       fa_name_layout(tensor->layout));
    }
    if (strcmp(tensor->name, FA_RESERVED_NAME) == 0) {
        return fa_fail(err, FA_BAD_NAME, "a tensor cannot be named '%s'", tensor->name);
    }
    if (fa_model_find(model, tensor->name)) {
        return fa_fail(err, FA_REPEATED_TENSOR, "tensor '%s' appears twice", tensor->name);
    }
    if (fa_model_count(model) == FA_MAX_TENSORS || extent.value_bytes > FA_MAX_BYTES - model->bytes) {
        return fa_fail(err, FA_LIMIT_EXCEEDED, "a model may have at most %d tensors and %s", FA_MAX_TENSORS,
                       fa_name_bytes(FA_MAX_BYTES).text);
    }
    return true;
}

bool fa_model_add(fa_model *model, const fa_tensor *tensor, fa_error *err)
{
    size_t count = fa_model_count(model);
    if (!check_addition(model, tensor, err) || !FA_GROW(model->tensors, count, model->tensor_capacity, err)) {
        return false;
    }

    size_t name_size = strlen(tensor->name) + 1;
    uint64_t *shape = malloc(tensor->rank * sizeof *shape + name_size);
    if (!shape) {
        return fa_fail_memory(err);
    }
    for (size_t axis = 0; axis < tensor->rank; axis++) {
        shape[axis] = tensor->shape[axis];
    }
    const char *name = memcpy(shape + tensor->rank, tensor->name, name_size);
    fa_map_slot *slot = fa_map_add(&model->tensor_index, name, err);
    if (!slot) {
        free(shape);
        return false;
    }
    slot->index = count;
    model->tensors[count] = (fa_tensor){name, tensor->dtype, FA_DENSE, tensor->rank, shape, tensor->values};
    model->bytes += fa_tensor_dense_bytes(tensor);
    return true;
}

bool fa_model_own(fa_model *model, void *pages, uint64_t size, fa_error *err)
{
    region *owned = malloc(sizeof *owned);
    if (!owned) {
        fa_pager_free(pages, size);
        return fa_fail_memory(err);
    }
    *owned = (region){model->regions, pages, size};
    model->regions = owned;
    return true;
}

void *fa_model_allocate(fa_model *model, fa_error *err)
{
    assert(!model->regions);
    char *start = fa_pager_allocate(model->bytes, err);
    if (!start || !fa_model_own(model, start, model->bytes, err)) {
        return NULL;
    }
    const char *next = start;
    for (size_t i = 0; i < fa_model_count(model); i++) {
        model->tensors[i].values = next;
        next += fa_tensor_dense_bytes(&model->tensors[i]);
    }
    return start;
}

size_t fa_model_count(const fa_model *model)
{
    return model->tensor_index.count;
}

uint64_t fa_model_bytes(const fa_model *model)
{
    return model->bytes;
}

const fa_tensor *fa_model_tensors(const fa_model *model)
{
    return model->tensors;
}

const fa_tensor *fa_model_find(const fa_model *model, const char *name)
{
    const fa_map_slot *slot = fa_map_find(&model->tensor_index, name);
    return slot ? &model->tensors[slot->index] : NULL;
}

/* `total` gets the size of the metadata once the entry is set. */
static bool check_entry(const fa_model *model, const char *key, const char *value, size_t *total,
                        fa_error *err)
{
    size_t key_bytes = strlen(key);
    size_t value_bytes = strlen(value);
    if (!fa_text_is_utf8(key, key_bytes) || !fa_text_is_utf8(value, value_bytes)) {
        return fa_fail(err, FA_INVALID, "metadata '%.60s' is not UTF-8", key);
    }
    if (key_bytes + value_bytes > FA_MAX_METADATA_ENTRY) {
        return fa_fail(err, FA_LIMIT_EXCEEDED, "metadata '%.60s' is over the limit of %s for an entry", key,
                       fa_name_bytes(FA_MAX_METADATA_ENTRY).text);
    }
    const char *earlier = fa_model_get_metadata(model, key);
    *total =
        (earlier ? model->metadata_bytes - strlen(earlier) : model->metadata_bytes + key_bytes) + value_bytes;
    if (*total > FA_MAX_METADATA_BYTES ||
        (!earlier && model->metadata_index.count == FA_MAX_METADATA_ENTRIES)) {
        return fa_fail(err, FA_LIMIT_EXCEEDED, "a model's metadata may have at most %d entries and %s",
                       FA_MAX_METADATA_ENTRIES, fa_name_bytes(FA_MAX_METADATA_BYTES).text);
    }
    return true;
}

/* The key's entry, which has no value if it is new. */
static fa_text_pair *entry_for(fa_model *model, const char *key, fa_error *err)
{
    fa_map_slot *slot = fa_map_find(&model->metadata_index, key);
    if (slot) {
        return &model->metadata[slot->index];
    }
    size_t count = model->metadata_index.count;
    char *copy = FA_GROW(model->metadata, count, model->metadata_capacity, err) ? strdup(key) : NULL;
    slot = copy ? fa_map_add(&model->metadata_index, copy, err) : NULL;
    if (!slot) {
        free(copy);
        fa_fail_memory(err);
        return NULL;
    }
    slot->index = count;
    model->metadata[count] = (fa_text_pair){.key = copy};
    return &model->metadata[count];
}

bool fa_model_set_metadata(fa_model *model, const char *key, const char *value, fa_error *err)
{
    size_t total;
    if (!check_entry(model, key, value, &total, err)) {
        return false;
    }
    char *copy = strdup(value);
    if (!copy) {
        return fa_fail_memory(err);
    }
    fa_text_pair *entry = entry_for(model, key, err);
    if (!entry) {
        free(copy);
        return false;
    }
    free((void *)entry->value);
    entry->value = copy;
    model->metadata_bytes = total;
    return true;
}

const char *fa_model_get_metadata(const fa_model *model, const char *key)
{
    const fa_map_slot *slot = fa_map_find(&model->metadata_index, key);
    return slot ? model->metadata[slot->index].value : NULL;
}

size_t fa_model_metadata_bytes(const fa_model *model)
{
    return model->metadata_bytes;
}

const fa_text_pair *fa_model_metadata(const fa_model *model, size_t *count)
{
    *count = model->metadata_index.count;
    return model->metadata;
}
