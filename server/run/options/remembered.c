#include "server/run/options/remembered.h"

#include <assert.h>
#include <string.h>
#include <unistd.h>

#include "core/fs.h"
#include "core/log.h"
#include "core/text.h"
#include "server/daemon/config/config.h"

#define SETTING_PREFIX "set."

enum {
    LOG_LINE = 700 /* a line of the log is cut short at about 1,000 bytes */
};

static bool is_remembered(const fa_option *option)
{
    return option->scope != FA_SCOPE_LOCAL && strcmp(option->name, "model") != 0;
}

bool fa_is_remembered(const char *option)
{
    fa_option_cursor at;
    return fa_options_find(&fa_serve_syntax, option, &at) && is_remembered(at.option);
}

static bool next_remembered(fa_option_cursor *at)
{
    while (fa_options_next(&fa_serve_syntax, at)) {
        if (is_remembered(at->option)) {
            return true;
        }
    }
    return false;
}

/* ---- --reset */

static const char *key_to_reset(const char *text)
{
    return strncmp(text, SETTING_PREFIX, strlen(SETTING_PREFIX)) == 0 ? text + strlen(SETTING_PREFIX) : NULL;
}

bool fa_read_reset(const char *text, void *field, fa_error *err)
{
    text += strspn(text, "-");
    const char *key = key_to_reset(text);
    if (key && *key) {
        return fa_read_pattern(text, field, err);
    }
    fa_option_cursor at;
    if (!fa_options_find(&fa_serve_syntax, text, &at)) {
        return fa_fail(err, FA_INVALID, "there is no option '%.80s'; the nearest is '%s'", text,
                       fa_options_nearest_key(&fa_serve_syntax, text));
    }
    return is_remembered(at.option)
               ? fa_read_pattern(text, field, err)
               : fa_fail(err, FA_INVALID, "--%s is never remembered, so it is enough to leave it out", text);
}

bool fa_is_reset(const fa_text_list *reset, const char *option)
{
    for (size_t i = 0; i < reset->count; i++) {
        if (strcmp(reset->items[i], option) == 0) {
            return true;
        }
    }
    return false;
}

static bool is_key_reset(const fa_text_list *reset, const char *text)
{
    fa_key_value setting;
    fa_error ignored;
    if (!fa_setting_parse(text, &setting, &ignored)) {
        return false;
    }
    char name[sizeof SETTING_PREFIX + FA_MAX_SETTING_KEY];
    snprintf(name, sizeof name, SETTING_PREFIX "%s", setting.key);
    return fa_is_reset(reset, name);
}

bool fa_is_setting_reset(const fa_text_list *reset, const char *setting)
{
    return fa_is_reset(reset, "set") || is_key_reset(reset, setting);
}

/* ---- What was given */

static json_t *array_of(const fa_text_list *list)
{
    json_t *array = json_array();
    for (size_t i = 0; array && i < list->count; i++) {
        if (json_array_append_new(array, json_string(list->items[i])) != 0) {
            json_decref(array);
            return NULL;
        }
    }
    return array;
}

/* Links are not resolved, since a deployment may replace a file by pointing its link at another. */
static json_t *absolute(const char *path)
{
    fa_path folder;
    return *path == '/' || !getcwd(folder.text, sizeof folder.text)
               ? json_string_nocheck(path)
               : json_string_nocheck(fa_path_of("%s/%s", folder.text, path).text);
}

static json_t *value_of(const fa_option *option, const char *text, const fa_run_options *config)
{
    if (option->repeats) {
        return array_of((const void *)((const char *)config + option->field));
    }
    bool is_path = option->placeholder && strcmp(option->placeholder, "FILE") == 0;
    return is_path ? absolute(text) : json_string_nocheck(text);
}

/* A list may be both reset and given, which replaces it whole. */
static bool check_not_both(const fa_run_options *config, const fa_option_file *file, fa_error *err)
{
    const char *both = NULL;
    for (fa_option_cursor at = {0}; next_remembered(&at);) {
        const char *name = at.option->name;
        if (!at.option->repeats && file->given[at.number - 1] && fa_is_reset(&config->reset, name)) {
            both = name;
        }
    }
    for (size_t i = 0; i < config->settings.count; i++) {
        both = is_key_reset(&config->reset, config->settings.items[i]) ? config->settings.items[i] : both;
    }
    return !both || fa_fail(err, FA_INVALID,
                            "'%.200s' is both reset and given, by a flag, a variable or the --config file; "
                            "remove one of the two",
                            both);
}

json_t *fa_remembered_given(const fa_run_options *config, const fa_option_file *file, fa_error *err)
{
    if (!check_not_both(config, file, err)) {
        return NULL;
    }
    json_t *given = json_object();
    bool ok = given != NULL;
    for (fa_option_cursor at = {0}; ok && next_remembered(&at);) {
        const char *text = file->given[at.number - 1];
        ok = !text || json_object_set_new(given, at.option->name, value_of(at.option, text, config)) == 0;
    }
    if (!ok) {
        json_decref(given);
        fa_fail_memory(err);
        return NULL;
    }
    return given;
}

/* ---- Merging */

static const char *text_at(const json_t *array, size_t index)
{
    const char *text = json_string_value(json_array_get(array, index));
    return text ? text : "";
}

static bool keep_settings(json_t *kept, const json_t *earlier, const fa_text_list *reset)
{
    json_t *settings = json_array();
    bool ok = settings != NULL;
    for (size_t i = 0; ok && i < json_array_size(earlier); i++) {
        ok = fa_is_setting_reset(reset, text_at(earlier, i)) ||
             json_array_append(settings, json_array_get(earlier, i)) == 0;
    }
    json_object_del(kept, "set");
    ok = ok && (json_array_size(settings) == 0 || json_object_set(kept, "set", settings) == 0);
    json_decref(settings);
    return ok;
}

json_t *fa_remembered_merge(json_t *earlier, json_t *given, const fa_text_list *reset, fa_error *err)
{
    json_t *kept = json_object();
    bool ok = kept && (!earlier || json_object_update(kept, earlier) == 0);
    for (size_t i = 0; ok && i < reset->count; i++) {
        json_object_del(kept, reset->items[i]);
    }
    if (!ok || !keep_settings(kept, json_object_get(earlier, "set"), reset) ||
        json_object_update(kept, given) != 0) {
        fa_fail_memory(err);
        json_decref(kept);
        return NULL;
    }
    return kept;
}

/* ---- Applying */

static size_t size_of_field(const fa_option *option)
{
    if (option->repeats) {
        return sizeof(fa_text_list);
    }
    switch (option->type) {
    case FA_OPTION_SWITCH:
        return sizeof(bool);
    case FA_OPTION_TEXT:
        return sizeof(const char *);
    case FA_OPTION_CHOICE:
        return sizeof(int);
    case FA_OPTION_CUSTOM:
        assert(option->read == fa_read_goal);
        return sizeof(fa_goal);
    default:
        return sizeof(uint64_t);
    }
}

bool fa_remembered_clear(const fa_option_cursor *at, fa_run_options *config, fa_error *err)
{
    const fa_option *option = at->option;
    if (option->fallback) {
        return fa_option_set(option, option->fallback, config, err);
    }
    memset((char *)config + option->field, 0, size_of_field(option));
    return true;
}

static bool apply(const fa_option_cursor *at, const json_t *value, fa_run_options *config, fa_error *err)
{
    bool ok = fa_remembered_clear(at, config, err);
    size_t count = json_is_array(value) ? json_array_size(value) : value != NULL;
    for (size_t i = 0; ok && i < count; i++) {
        const char *text = json_is_string(value) ? json_string_value(value) : text_at(value, i);
        ok = fa_option_set(at->option, text, config, err);
    }
    return ok;
}

bool fa_remembered_apply(json_t *kept, fa_run_options *config, fa_error *err)
{
    for (fa_option_cursor at = {0}; next_remembered(&at);) {
        if (!apply(&at, json_object_get(kept, at.option->name), config, err)) {
            return fa_fail_within(err, "the remembered --%s", at.option->name);
        }
    }
    return true;
}

/* ---- Telling the operator */

static void flush(const char *heading, char line[LOG_LINE])
{
    if (*line) {
        fa_log(FA_LOG_INFO, "%s:%s", heading, line);
    }
    *line = '\0';
}

static void add_to_line(const char *heading, char line[LOG_LINE], const char *name, const char *text)
{
    if (strlen(line) + strlen(name) + strlen(text) + sizeof " -- " > LOG_LINE) {
        flush(heading, line);
    }
    fa_text_append(line, LOG_LINE, " --%s %s", name, text);
}

void fa_remembered_log(const char *heading, json_t *kept, json_t *given)
{
    char line[LOG_LINE] = "";
    for (fa_option_cursor at = {0}; next_remembered(&at);) {
        const char *name = at.option->name;
        const json_t *value = json_object_get(given, name) ? NULL : json_object_get(kept, name);
        if (json_is_string(value)) {
            add_to_line(heading, line, name, json_string_value(value));
        }
        for (size_t i = 0; i < json_array_size(value); i++) {
            add_to_line(heading, line, name, text_at(value, i));
        }
    }
    flush(heading, line);
}

static bool mentions(const char *message, const char *option)
{
    fa_name flag;
    size_t length = (size_t)snprintf(flag.text, sizeof flag.text, "--%s", option);
    for (const char *at = strstr(message, flag.text); at; at = strstr(at + length, flag.text)) {
        if (strspn(at + length, "abcdefghijklmnopqrstuvwxyz0123456789-") == 0) {
            return true;
        }
    }
    return false;
}

void fa_remembered_explain(json_t *kept, json_t *given, fa_error *err)
{
    const fa_error original = *err;
    for (fa_option_cursor at = {0}; next_remembered(&at);) {
        const char *name = at.option->name;
        if (at.option->scope == FA_SCOPE_ADJUSTABLE && json_object_get(kept, name) &&
            !json_object_get(given, name) && mentions(original.message, name)) {
            FA_APPEND(err->message, "; --%s is remembered from an earlier start, and --reset %s clears it",
                      name, name);
        }
    }
}
