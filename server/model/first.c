#include "server/model/first.h"

#include <stdio.h>
#include <string.h>

#include "core/checked.h"
#include "core/model.h"
#include "core/pages.h"

static bool copy_all_but_controls(fa_model *model, const fa_model *source, fa_error *err)
{
    bool ok = true;
    for (size_t i = 0; ok && i < fa_model_count(source); i++) {
        const fa_tensor *tensor = &fa_model_tensors(source)[i];
        ok = fa_is_control_name(tensor->name) || fa_model_add(model, tensor, err);
    }
    size_t count;
    const fa_text_pair *pairs = fa_model_metadata(source, &count);
    for (size_t i = 0; ok && i < count; i++) {
        ok = fa_model_set_metadata(model, pairs[i].key, pairs[i].value, err);
    }
    return ok;
}

/* It is a sum of small changes over the whole run, which 16 bits would round away. */
static fa_dtype control_dtype(const fa_entry *entry)
{
    return entry->tensor->dtype == FA_F64 ? FA_F64 : FA_F32;
}

static bool needs_control(const fa_entry *entry)
{
    return entry->purpose == FA_PARAMETER && !entry->frozen;
}

static bool add_control(fa_model *model, const fa_entry *entry, const void *zeros, fa_error *err)
{
    char name[sizeof FA_CONTROL_PREFIX + FA_MAX_TENSOR_NAME];
    snprintf(name, sizeof name, FA_CONTROL_PREFIX "%s", entry->tensor->name);
    fa_tensor control = *entry->tensor;
    control.name = name;
    control.dtype = control_dtype(entry);
    control.values = zeros;
    return fa_model_add(model, &control, err) || fa_fail_within(err, "cannot add a control variate");
}

/* They all share one stretch of zeros, which takes no memory since it is only read. */
static bool add_controls(fa_model *model, const fa_schema *schema, fa_error *err)
{
    uint64_t largest = 0;
    for (const fa_entry *entry = schema->entries; entry < schema->entries + schema->count; entry++) {
        largest =
            fa_max(largest, needs_control(entry) * entry->elements * fa_dtype_size(control_dtype(entry)));
    }
    void *zeros = fa_pages_map(largest, err);
    bool ok = zeros && fa_model_own(model, zeros, largest, err);
    for (const fa_entry *entry = schema->entries; ok && entry < schema->entries + schema->count; entry++) {
        ok = !needs_control(entry) || add_control(model, entry, zeros, err);
    }
    return ok;
}

fa_model *fa_first_model(const fa_model *source, const fa_schema_rules *rules, fa_error *err)
{
    fa_model *model = fa_model_create(err);
    bool ok = model && copy_all_but_controls(model, source, err);
    if (ok && rules->has_controls) {
        fa_schema *plain = fa_schema_create(model, rules, err);
        ok = plain && add_controls(model, plain, err);
        fa_schema_free(plain);
    }
    if (!ok) {
        fa_model_free(model);
        return NULL;
    }
    return model;
}
