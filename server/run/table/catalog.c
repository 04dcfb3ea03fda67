#include "server/run/table/catalog.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

enum {
    CATALOG_FORMAT = 1
};

bool fa_check_run_name(const char *name, fa_error *err)
{
    size_t length = strspn(name, NAME_CHARACTERS);
    return (isalnum((unsigned char)*name) && !name[length] && length <= FA_MAX_RUN_NAME) ||
           fa_fail(
               err, FA_BAD_NAME,
               "a run's name has up to %d letters, digits, dots, hyphens and underscores, and begins with "
               "a letter or digit; got '%.80s'",
               FA_MAX_RUN_NAME, name);
}

bool fa_is_first_run(const char *name)
{
    return strcmp(name, FA_FIRST_RUN) == 0;
}

fa_path fa_run_directory(const char *home, const char *name)
{
    return fa_is_first_run(name) ? fa_path_of("%s", home) : fa_path_of("%s/runs/%s", home, name);
}

/* ---- In memory */

static bool make_room(fa_catalog *catalog, size_t count, fa_error *err)
{
    catalog->count = 0;
    catalog->runs = calloc(count + 1, sizeof *catalog->runs);
    return catalog->runs || fa_fail_memory(err);
}

void fa_catalog_append(fa_catalog *catalog, const fa_run_entry *entry)
{
    catalog->runs[catalog->count++] = *entry;
    json_incref(entry->options);
    catalog->serves_last = true;
}

bool fa_catalog_copy(fa_catalog *copy, const fa_catalog *catalog, fa_error *err)
{
    *copy = *catalog;
    if (!make_room(copy, catalog->count, err)) {
        return false;
    }
    for (size_t i = 0; i < catalog->count; i++) {
        fa_catalog_append(copy, &catalog->runs[i]);
    }
    copy->serves_last = catalog->serves_last;
    return true;
}

void fa_catalog_clear(fa_catalog *catalog)
{
    for (size_t i = 0; i < catalog->count; i++) {
        json_decref(catalog->runs[i].options);
    }
    free(catalog->runs);
    *catalog = (fa_catalog){0};
}

fa_run_entry *fa_catalog_find(const fa_catalog *catalog, const char *name)
{
    for (size_t i = 0; i < catalog->count; i++) {
        if (strcmp(catalog->runs[i].name, name) == 0) {
            return &catalog->runs[i];
        }
    }
    return NULL;
}

fa_run_entry *fa_catalog_served(const fa_catalog *catalog)
{
    return catalog->serves_last ? &catalog->runs[catalog->count - 1] : NULL;
}

void fa_catalog_remove(fa_catalog *catalog, fa_run_entry *entry)
{
    size_t later = (size_t)(&catalog->runs[--catalog->count] - entry);
    catalog->serves_last &= later > 0;
    json_decref(entry->options);
    memmove(entry, entry + 1, later * sizeof *entry);
}

/* ---- On disk */

static fa_path catalog_path(const char *home)
{
    return fa_path_of("%s/runs.json", home);
}

bool fa_catalog_exists(const char *home)
{
    return access(catalog_path(home).text, F_OK) == 0;
}

static bool fail_field(fa_error *err)
{
    return fa_fail(err, FA_CORRUPT, "it is corrupt: a field is missing or wrong");
}

static bool parse_entry(fa_catalog *catalog, json_t *row, fa_error *err)
{
    fa_run_entry entry = {0};
    const char *name;
    const char *id;
    json_int_t command_id;
    json_int_t version;
    int is_stopped;
    int has_model;
    if (json_unpack(row, "{s:s, s:s, s?o, s:I, s:b, s:b, s:I}", "name", &name, "id", &id, "options",
                    &entry.options, "order", &command_id, "stopped", &is_stopped, "has_model", &has_model,
                    "version", &version) != 0 ||
        !fa_check_run_name(name, err) || fa_catalog_find(catalog, name) ||
        (strlen(id) != sizeof entry.id.text - 1 && (*id || !fa_is_first_run(name)))) {
        return fail_field(err);
    }
    snprintf(entry.name, sizeof entry.name, "%s", name);
    snprintf(entry.id.text, sizeof entry.id.text, "%s", id);
    entry.command_id = (uint64_t)command_id;
    entry.is_stopped = is_stopped;
    entry.has_model = has_model;
    entry.version = (uint64_t)version;
    fa_catalog_append(catalog, &entry);
    return true;
}

static bool parse(fa_catalog *catalog, json_t *document, fa_error *err)
{
    json_int_t format = json_integer_value(json_object_get(document, "format"));
    if (format > CATALOG_FORMAT) {
        return fa_fail(err, FA_UNSUPPORTED, "it is in format %lld, from a newer fedagg", format);
    }
    json_t *rows;
    int serves_last;
    const char *to_delete;
    if (format < 1 ||
        json_unpack(document, "{s:o, s:b, s:s}", "runs", &rows, "serves_last", &serves_last, "doomed",
                    &to_delete) != 0 ||
        !json_is_array(rows) || json_array_size(rows) > FA_MAX_RUNS) {
        return fail_field(err);
    }
    bool ok = make_room(catalog, json_array_size(rows), err);
    for (size_t i = 0; ok && i < json_array_size(rows); i++) {
        ok = parse_entry(catalog, json_array_get(rows, i), err);
    }
    catalog->serves_last &= serves_last != 0;
    snprintf(catalog->to_delete, sizeof catalog->to_delete, "%s", to_delete);
    return ok &&
           (!*to_delete || (fa_check_run_name(to_delete, err) && !fa_catalog_find(catalog, to_delete)) ||
            fail_field(err));
}

bool fa_catalog_load(fa_catalog *catalog, const char *home, fa_error *err)
{
    *catalog = (fa_catalog){0};
    fa_path path = catalog_path(home);
    json_t *document = fa_json_load(path.text, err);
    if (!document) {
        bool ok = err->code == FA_NOT_FOUND && make_room(catalog, 0, err);
        if (ok) {
            fa_catalog_append(catalog, &(fa_run_entry){.name = FA_FIRST_RUN});
        }
        return ok;
    }
    bool ok = parse(catalog, document, err);
    json_decref(document);
    return ok || fa_fail_within(err, "%s", path.text);
}

static json_t *describe(const fa_run_entry *entry)
{
    return json_pack("{s:s, s:s, s:O*, s:I, s:b, s:b, s:I}", "name", entry->name, "id", entry->id.text,
                     "options", entry->options, "order", (json_int_t)entry->command_id, "stopped",
                     entry->is_stopped, "has_model", entry->has_model, "version", (json_int_t)entry->version);
}

bool fa_catalog_save(const fa_catalog *catalog, const char *home, fa_error *err)
{
    json_t *document = json_pack("{s:i, s:b, s:s, s:[]}", "format", CATALOG_FORMAT, "serves_last",
                                 catalog->serves_last, "doomed", catalog->to_delete, "runs");
    bool ok = document != NULL;
    for (size_t i = 0; ok && i < catalog->count; i++) {
        ok = json_array_append_new(json_object_get(document, "runs"), describe(&catalog->runs[i])) == 0;
    }
    ok = fa_json_save(catalog_path(home).text, ok ? document : NULL, 0, err);
    json_decref(document);
    return ok;
}
