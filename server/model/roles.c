#include "server/model/roles.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "core/model.h"
#include "core/names.h"

#define UNKNOWN "unknown"

/* ---- The record */

static bool is_text_list(const json_t *list)
{
    bool ok = !list || json_is_array(list);
    for (size_t i = 0; ok && i < json_array_size(list); i++) {
        ok = json_is_string(json_array_get(list, i));
    }
    return ok;
}

static bool is_well_formed(json_t *record)
{
    json_t *tied = json_object_get(record, FA_ROLES_TIED);
    const json_t *statistics = json_object_get(record, FA_ROLES_STATISTICS);
    bool ok = json_is_object(record) && (!tied || json_is_object(tied)) &&
              (json_is_string(statistics) ? strcmp(json_string_value(statistics), UNKNOWN) == 0
                                          : is_text_list(statistics)) &&
              is_text_list(json_object_get(record, FA_ROLES_WITHHELD));
    const char *name;
    const json_t *target;
    json_object_foreach (tied, name, target) {
        ok = ok && json_is_string(target);
    }
    return ok;
}

json_t *fa_roles_parse(const fa_model *model, fa_error *err)
{
    const char *text = fa_model_get_metadata(model, FA_META_ROLES);
    json_t *record = text ? json_loads(text, JSON_REJECT_DUPLICATES, NULL) : json_object();
    if (!text && !record) {
        fa_fail_memory(err);
    } else if (!is_well_formed(record)) {
        json_decref(record);
        fa_fail(err, FA_INVALID,
                "the model's metadata '" FA_META_ROLES "' is not JSON of the form "
                "{\"tied\": {NAME: NAME}, \"statistics\": [NAME], \"withheld\": [NAME]}");
        return NULL;
    }
    return record;
}

bool fa_roles_add_withheld(fa_model *model, const json_t *record, fa_error *err)
{
    const json_t *withheld = json_object_get(record, FA_ROLES_WITHHELD);
    const json_t *tied = json_object_get(record, FA_ROLES_TIED);
    const uint64_t shape[] = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(withheld); i++) {
        fa_tensor empty = {json_string_value(json_array_get(withheld, i)), FA_F32, FA_DENSE, 1, shape};
        ok = fa_model_find(model, empty.name) || json_object_get(tied, empty.name) ||
             fa_model_add(model, &empty, err);
    }
    return ok;
}

static bool list_names(const fa_roles *roles, json_t *statistics, json_t *withheld)
{
    bool ok = statistics && withheld;
    for (size_t i = 0; ok && i < fa_model_count(roles->model); i++) {
        const char *name = fa_model_tensors(roles->model)[i].name;
        ok = (!roles->of[i].marked || json_array_append_new(statistics, json_string(name)) == 0) &&
             (!roles->of[i].withheld || json_array_append_new(withheld, json_string(name)) == 0);
    }
    return ok;
}

/* That a model has no statistics is worth recording only where its names cannot tell. */
static bool fill_record(const fa_roles *roles, json_t *record)
{
    json_t *statistics = json_array();
    json_t *withheld = json_array();
    bool ok = record && list_names(roles, statistics, withheld);
    bool lists_statistics =
        json_array_size(statistics) > 0 || (roles->statistics_given && fa_has_positional_names(roles->model));
    ok = ok &&
         (json_object_size(roles->tied) == 0 || json_object_set(record, FA_ROLES_TIED, roles->tied) == 0) &&
         (!lists_statistics || json_object_set(record, FA_ROLES_STATISTICS, statistics) == 0) &&
         (!roles->statistics_unknown ||
          json_object_set_new(record, FA_ROLES_STATISTICS, json_string(UNKNOWN)) == 0) &&
         (json_array_size(withheld) == 0 || json_object_set(record, FA_ROLES_WITHHELD, withheld) == 0);
    json_decref(statistics);
    json_decref(withheld);
    return ok;
}

bool fa_roles_store(const fa_roles *roles, fa_model *model, fa_error *err)
{
    json_t *record = json_object();
    char *text = fill_record(roles, record) ? json_dumps(record, JSON_COMPACT) : NULL;
    bool ok = text ? json_object_size(record) == 0 || fa_model_set_metadata(model, FA_META_ROLES, text, err)
                   : fa_fail_memory(err);
    free(text);
    json_decref(record);
    return ok;
}

/* ---- Reading */

fa_role_set *fa_roles_find(const fa_roles *roles, const char *name)
{
    const fa_tensor *tensor = fa_model_find(roles->model, name);
    const char *target = tensor ? NULL : json_string_value(json_object_get(roles->tied, name));
    tensor = target ? fa_model_find(roles->model, target) : tensor;
    return tensor ? &roles->of[tensor - fa_model_tensors(roles->model)] : NULL;
}

/* A client that knows nothing of ties is sent bytes for every name, so the names count as a model's do. */
static bool read_ties(fa_roles *roles, json_t *tied, fa_error *err)
{
    uint64_t bytes = fa_model_bytes(roles->model);
    const char *name;
    json_t *target;
    json_object_foreach (tied, name, target) {
        const fa_tensor *tensor = fa_model_find(roles->model, json_string_value(target));
        if (!tensor || fa_model_find(roles->model, name)) {
            continue;
        }
        if (!fa_check_tensor_name(name, err)) {
            return false;
        }
        if (strcmp(name, FA_RESERVED_NAME) == 0) {
            return fa_fail(err, FA_BAD_NAME, "a tensor cannot be named '%s'", name);
        }
        bytes += fa_tensor_dense_bytes(tensor);
        if (bytes > FA_MAX_BYTES ||
            fa_model_count(roles->model) + json_object_size(roles->tied) == FA_MAX_TENSORS) {
            return fa_fail(err, FA_LIMIT_EXCEEDED,
                           "a model may have at most %d tensors and %s, counting each tied name",
                           FA_MAX_TENSORS, fa_name_bytes(FA_MAX_BYTES).text);
        }
        if (json_object_set(roles->tied, name, target) != 0) {
            return fa_fail_memory(err);
        }
    }
    return true;
}

static void read_lists(fa_roles *roles, const json_t *record)
{
    const json_t *statistics = json_object_get(record, FA_ROLES_STATISTICS);
    roles->statistics_given = json_is_array(statistics);
    roles->statistics_unknown = json_is_string(statistics);
    for (size_t i = 0; i < json_array_size(statistics); i++) {
        fa_role_set *set = fa_roles_find(roles, json_string_value(json_array_get(statistics, i)));
        if (set) {
            set->marked = set->statistic = true;
        }
    }
    const json_t *withheld = json_object_get(record, FA_ROLES_WITHHELD);
    for (size_t i = 0; i < json_array_size(withheld); i++) {
        fa_role_set *set = fa_roles_find(roles, json_string_value(json_array_get(withheld, i)));
        if (set) {
            set->withheld = true;
        }
    }
}

/* ---- Patterns */

typedef struct {
    const fa_text_list *patterns;
    bool used[FA_MAX_REPEATS];
} matcher;

typedef struct {
    matcher freeze, local, statistics;
} matchers;

/* A name may hold brackets, which a pattern would misread, so it also matches itself. */
static bool match(matcher *self, const char *name)
{
    bool found = false;
    for (size_t i = 0; i < self->patterns->count; i++) {
        const char *pattern = self->patterns->items[i];
        if (strcmp(pattern, name) == 0 || fnmatch(pattern, name, 0) == 0) {
            found = self->used[i] = true;
        }
    }
    return found;
}

/* The patterns are for the user's tensors, so one that happens to match a control variate does not apply. */
static void apply(matchers *all, const fa_schema_rules *rules, const char *name, fa_role_set *set)
{
    if (!(rules->has_controls && fa_is_control_name(name))) {
        set->frozen |= match(&all->freeze, name);
        set->local |= match(&all->local, name);
        set->statistic |= match(&all->statistics, name);
    }
}

/* `exempt` need not match. */
static bool check_used(const matcher *self, const char *option, const char *exempt, const fa_model *model,
                       fa_error *err)
{
    for (size_t i = 0; i < self->patterns->count; i++) {
        if (!self->used[i] && !(exempt && strcmp(self->patterns->items[i], exempt) == 0)) {
            return fa_fail(
                err, FA_INVALID,
                "--%s '%.200s' matches no tensor; a pattern must match a whole name, such as '%.300s'",
                option, self->patterns->items[i], fa_model_tensors(model)->name);
        }
    }
    return true;
}

static bool apply_patterns(fa_roles *roles, const fa_schema_rules *rules, fa_error *err)
{
    static const fa_text_list usual = {
        {"*running_mean", "*running_var", "*moving_mean*", "*moving_variance*"}, 4};
    bool has_own = rules->statistics.count > 0;
    matchers all = {{&rules->freeze}, {&rules->local}, {has_own ? &rules->statistics : &usual}};
    for (size_t i = 0; i < fa_model_count(roles->model); i++) {
        apply(&all, rules, fa_model_tensors(roles->model)[i].name, &roles->of[i]);
    }
    const char *name;
    const json_t *target;
    json_object_foreach (roles->tied, name, target) {
        apply(&all, rules, name, fa_roles_find(roles, json_string_value(target)));
    }
    return check_used(&all.freeze, "freeze", NULL, roles->model, err) &&
           check_used(&all.local, "local", NULL, roles->model, err) &&
           (!has_own || check_used(&all.statistics, "statistics", FA_NO_STATISTICS, roles->model, err));
}

bool fa_roles_read(fa_roles *roles, const fa_model *model, const json_t *record, const fa_schema_rules *rules,
                   fa_error *err)
{
    *roles = (fa_roles){.model = model};
    if (fa_model_count(model) == 0) {
        return fa_fail(err, FA_INVALID, "the model has no tensors");
    }
    roles->of = calloc(fa_model_count(model), sizeof *roles->of);
    roles->tied = json_object();
    if (!roles->of || !roles->tied) {
        return fa_fail_memory(err);
    }
    if (!read_ties(roles, json_object_get(record, FA_ROLES_TIED), err)) {
        return false;
    }
    read_lists(roles, record);
    return apply_patterns(roles, rules, err);
}

void fa_roles_clear(fa_roles *roles)
{
    free(roles->of);
    json_decref(roles->tied);
    *roles = (fa_roles){0};
}

bool fa_has_positional_names(const fa_model *model)
{
    for (size_t i = 0; i < fa_model_count(model); i++) {
        const char *name = fa_model_tensors(model)[i].name;
        name += strncmp(name, "arr_", strlen("arr_")) == 0 ? strlen("arr_") : 0;
        if (name[strspn(name, "0123456789")] != '\0' && !fa_is_control_name(name)) {
            return false;
        }
    }
    return true;
}
