/* The text is edited, not parsed and written again. Real files have Infinity, and integers of 31 digits,
 * which Jansson refuses. */
#include "core/files/hf/config.h"

#include <fnmatch.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "core/checked.h"
#include "core/text.h"

#define SPACE " \t\r\n"

/* ---- The rules. Each test gets the value if it is a string, and otherwise NULL. */

static bool always(const char *value)
{
    (void)value;
    return true;
}

static bool is_text(const char *value)
{
    return value != NULL;
}

/* A name on the Hub has one slash at most. */
static bool is_local_path(const char *value)
{
    return value && *value &&
           (strchr("/.~", *value) || strpbrk(value, "\\:") || strchr(value, '/') != strrchr(value, '/'));
}

static bool may_name_kernel(const char *value)
{
    return !value || strchr(value, '/');
}

static bool is_foreign_module(const char *value)
{
    return value && strcmp(value, "megatron.core") != 0 && fnmatch("transformers.*", value, 0) != 0;
}

typedef struct {
    const char *key; /* a pattern */
    bool (*drops)(const char *value);
    bool is_code;
} rule;

static const rule rules[] = {
    {"auto_map", always, true},
    {"custom_pipelines", always, true},
    {"parent_library", is_foreign_module, true},
    {"megatron_core", is_foreign_module, true},
    {"*attn_implementation*", may_name_kernel},
    {"*experts_implementation*", may_name_kernel},
    {"trust_remote_code", always},
    {"transformers_weights", always},
    {"_name_or_path", always},
    {"name_or_path", always},
    {"token", is_text},
    {"hf_token", is_text},
    {"*auth_token", is_text},
    {"*access_token", is_text},
    {"*api_key", is_text},
    {"*_path", is_local_path},
    {"*_dir", is_local_path},
    {"*_file", is_local_path},
};

/* ---- The text. These give the end of what starts at `at`, or NULL if it has none. */

static const char *end_of_string(const char *at)
{
    for (at++; *at && *at != '"'; at++) {
        at += *at == '\\' && at[1];
    }
    return *at ? at + 1 : NULL;
}

static const char *end_of_value(const char *at)
{
    for (size_t depth = 0; at && *at; at = *at == '"' ? end_of_string(at) : at + 1) {
        if (depth == 0 && strchr(",]}", *at)) {
            return at;
        }
        depth += *at == '{' || *at == '[';
        depth -= *at == '}' || *at == ']';
    }
    return NULL;
}

static json_t *decode(const char *start, const char *end)
{
    return json_loadb(start, (size_t)(end - start), JSON_DECODE_ANY, NULL);
}

typedef struct {
    const char *at;
    char *kept;
    size_t size; /* of what is kept */
    bool had_code;
} editor;

static size_t size_without_space(const editor *self)
{
    size_t size = self->size;
    while (size > 0 && strchr(SPACE, self->kept[size - 1])) {
        size--;
    }
    return size;
}

static void keep_until(editor *self, const char *end)
{
    memcpy(self->kept + self->size, self->at, (size_t)(end - self->at));
    self->size += (size_t)(end - self->at);
    self->at = end;
}

/* One comma goes with the member. */
static bool drop_member(editor *self, const char *end)
{
    size_t size = size_without_space(self);
    if (!end || !strchr("{,", self->kept[size - 1]) || *end == ']') {
        return false;
    }
    self->size = size - (*end == '}' && self->kept[size - 1] == ',');
    self->at = end + (*end == ',');
    return true;
}

static bool apply(editor *self, const rule *found, const char *value)
{
    bool is_string = *value == '"';
    const char *end = is_string ? end_of_string(value) : NULL;
    json_t *string = end ? decode(value, end) : NULL;
    bool drops = (is_string && !string) || found->drops(json_string_value(string));
    json_decref(string);
    self->had_code |= drops && found->is_code;
    if (drops) {
        return drop_member(self, end_of_value(value));
    }
    keep_until(self, value);
    return true;
}

static bool edit_string(editor *self)
{
    const char *end = end_of_string(self->at);
    if (!end) {
        return false;
    }
    const char *colon = end + strspn(end, SPACE);
    if (*colon != ':') {
        keep_until(self, end);
        return true;
    }
    json_t *key = decode(self->at, end);
    if (!key) {
        return false;
    }
    size_t row = 0;
    while (row < FA_COUNT(rules) && fnmatch(rules[row].key, json_string_value(key), 0) != 0) {
        row++;
    }
    json_decref(key);
    const char *value = colon + 1 + strspn(colon + 1, SPACE);
    if (row < FA_COUNT(rules)) {
        return apply(self, &rules[row], value);
    }
    keep_until(self, value);
    return true;
}

static bool edit(editor *self)
{
    const char *start = self->at + strspn(self->at, SPACE);
    const char *end = *start == '{' ? start + 1 : NULL;
    while (end && *end != '}') {
        end = end_of_value(end + (*end == ','));
        end = end && *end == ']' ? NULL : end;
    }
    bool ok = end && end[1 + strspn(end + 1, SPACE)] == '\0';
    while (ok && *self->at) {
        keep_until(self, self->at + strcspn(self->at, "\""));
        ok = !*self->at || edit_string(self);
    }
    return ok;
}

char *fa_hf_clean_config(const char *text, size_t size, bool *had_code, fa_error *err)
{
    char *original = strndup(size > 0 ? text : "", size);
    editor self = {original, calloc(size + 1, 1)};
    bool ok =
        ((original && self.kept) || fa_fail_memory(err)) &&
        ((fa_text_is_utf8(text, size) && edit(&self)) || fa_fail(err, FA_CORRUPT, "it is not a JSON object"));
    free(original);
    if (!ok) {
        free(self.kept);
        return NULL;
    }
    self.kept[self.size] = '\0';
    *had_code |= self.had_code;
    return self.kept;
}
