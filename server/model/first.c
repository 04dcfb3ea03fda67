#include "server/model/first.h"

#include <stdio.h>
#include <string.h>

#include "core/checked.h"
#include "core/model.h"
#include "core/pager.h"
#include "core/pages.h"
#include "server/model/first_check.h"

/* A pulled file has a tied tensor under every name. If the values differ, the user has untied them since. */
static bool is_copy(const fa_model *source, const json_t *tied, const fa_tensor *tensor)
{
    const char *name = json_string_value(json_object_get(tied, tensor->name));
    const fa_tensor *original = name && !json_object_get(tied, name) ? fa_model_find(source, name) : NULL;
    uint64_t bytes = fa_tensor_dense_bytes(tensor);
    return original && original->dtype == tensor->dtype && fa_tensor_same_shape(original, tensor) &&
           (bytes == 0 || fa_pager_equal(original->values, tensor->values, bytes));
}

static bool copy_tensors(fa_model *model, const fa_model *source, const json_t *record, fa_error *err)
{
    const json_t *tied = json_object_get(record, FA_ROLES_TIED);
    bool ok = true;
    for (size_t i = 0; ok && i < fa_model_count(source); i++) {
        const fa_tensor *tensor = &fa_model_tensors(source)[i];
        ok = fa_is_control_name(tensor->name) || is_copy(source, tied, tensor) ||
             fa_model_add(model, tensor, err);
    }
    return ok && fa_roles_add_withheld(model, record, err);
}

static bool is_not_roles(const char *key)
{
    return strcmp(key, FA_META_ROLES) != 0;
}

static bool is_all_zero(const fa_tensor *tensor)
{
    const char *bytes = tensor->values;
    uint64_t size = fa_tensor_dense_bytes(tensor);
    return size == 0 || (bytes[0] == 0 && fa_pager_equal(bytes, bytes + 1, size - 1));
}

/* What --statistics names goes into the record, so that a later run need not be told again. */
static void settle(fa_roles *roles, const fa_schema_rules *rules)
{
    bool has_option = rules->statistics.count > 0;
    for (size_t i = 0; i < fa_model_count(roles->model); i++) {
        fa_role_set *set = &roles->of[i];
        set->marked |= has_option && set->statistic;
        set->withheld = set->withheld && is_all_zero(&fa_model_tensors(roles->model)[i]);
    }
    roles->statistics_given |= has_option;
    roles->statistics_unknown = !roles->statistics_given && fa_has_positional_names(roles->model);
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

typedef struct {
    char text[sizeof FA_CONTROL_PREFIX + FA_MAX_TENSOR_NAME];
} control_name;

static control_name control_of(const char *name)
{
    control_name control;
    snprintf(control.text, sizeof control.text, FA_CONTROL_PREFIX "%s", name);
    return control;
}

static bool add_control(fa_model *model, const fa_entry *entry, const void *zeros, fa_error *err)
{
    control_name name = control_of(entry->tensor->name);
    fa_tensor control = *entry->tensor;
    control.name = name.text;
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

/* A client finds a parameter's control variate under whichever name it has for the parameter. */
static bool tie_controls(json_t *tied, const fa_schema *schema, fa_error *err)
{
    for (const fa_tensor_name *name = schema->names; name < schema->names + schema->name_count; name++) {
        const char *own = name->entry->tensor->name;
        if (name->text != own && needs_control(name->entry) &&
            json_object_set_new(tied, control_of(name->text).text, json_string(control_of(own).text)) != 0) {
            return fa_fail_memory(err);
        }
    }
    return true;
}

static bool assign_roles(fa_model *model, const json_t *record, const fa_schema_rules *rules, fa_error *err)
{
    fa_roles roles;
    bool ok = fa_roles_read(&roles, model, record, rules, err);
    if (ok) {
        settle(&roles, rules);
    }
    ok = ok && fa_check_first_model(&roles, rules, err) && fa_roles_store(&roles, model, err);
    if (ok && rules->has_controls) {
        fa_schema *plain = fa_schema_create(model, rules, err);
        ok = plain && tie_controls(roles.tied, plain, err) && fa_roles_store(&roles, model, err) &&
             add_controls(model, plain, err);
        fa_schema_free(plain);
    }
    fa_roles_clear(&roles);
    return ok;
}

fa_model *fa_first_model(const fa_model *source, const fa_schema_rules *rules, fa_error *err)
{
    json_t *record = fa_roles_parse(source, err);
    fa_model *model = record ? fa_model_create(err) : NULL;
    bool ok = model && copy_tensors(model, source, record, err) &&
              fa_copy_metadata(model, source, is_not_roles, err) && assign_roles(model, record, rules, err);
    json_decref(record);
    if (!ok) {
        fa_model_free(model);
        return NULL;
    }
    return model;
}
