#include "server/daemon/config/recall.h"

#include <string.h>
#include <unistd.h>

#include "core/text.h"
#include "server/daemon/config/inference.h"
#include "server/relay/options.h"
#include "server/run/options/fixed.h"
#include "server/run/options/remembered.h"
#include "server/run/table/catalog.h"
#include "server/store/stored_options.h"

/* A key of options.json that is no option. It keeps a directory lenient once the file has been written. */
#define LENIENT "lenient"

enum {
    LOG_LINE = 700 /* a line of the log is cut short at about 1,000 bytes */
};

static bool next_remembered(fa_option_cursor *at)
{
    while (fa_options_next(&fa_serve_syntax, at)) {
        if (fa_is_remembered(at->option)) {
            return true;
        }
    }
    return false;
}

/* ---- What this start was given */

/* Links are not resolved, since a deployment may replace a file by pointing its link at another. */
static json_t *absolute(const char *path)
{
    fa_path folder;
    return *path == '/' || !getcwd(folder.text, sizeof folder.text)
               ? json_string_nocheck(path)
               : json_string_nocheck(fa_path_of("%s/%s", folder.text, path).text);
}

static json_t *value_of(const fa_option *option, const char *text, const fa_config *config)
{
    if (option->repeats) {
        return fa_text_list_to_json((const void *)((const char *)config + option->field));
    }
    bool is_path = option->placeholder && strcmp(option->placeholder, "FILE") == 0;
    return is_path ? absolute(text) : json_string_nocheck(text);
}

/* A list may be both reset and given, which replaces it whole. */
static bool check_not_both(const fa_config *config, fa_error *err)
{
    const char *both = NULL;
    for (fa_option_cursor at = {0}; next_remembered(&at);) {
        const char *name = at.option->name;
        if (!at.option->repeats && config->file.given[at.number - 1] &&
            fa_text_list_has(&config->run.reset, name)) {
            both = name;
        }
    }
    for (size_t i = 0; i < config->run.settings.count; i++) {
        both = fa_is_key_reset(&config->run.reset, config->run.settings.items[i])
                   ? config->run.settings.items[i]
                   : both;
    }
    return !both || fa_fail(err, FA_INVALID,
                            "'%.200s' is both reset and given, by a flag, a variable or the --config file; "
                            "remove one of the two",
                            both);
}

/* Returns what the flags, the variables and the file gave, with each path made absolute. */
static json_t *collect_given(const fa_config *config, fa_error *err)
{
    if (!check_not_both(config, err)) {
        return NULL;
    }
    json_t *given = json_object();
    bool ok = given != NULL;
    for (fa_option_cursor at = {0}; ok && next_remembered(&at);) {
        const char *text = config->file.given[at.number - 1];
        ok = !text || json_object_set_new(given, at.option->name, value_of(at.option, text, config)) == 0;
    }
    if (!ok) {
        json_decref(given);
        fa_fail_memory(err);
        return NULL;
    }
    return given;
}

/* ---- What earlier starts were given */

/* The run that `serve` describes has the last word on its fixed options. */
static bool add_fixed(json_t *earlier, const fa_state *state, const fa_text_list *reset, fa_error *err)
{
    for (fa_option_cursor at = {0}; next_remembered(&at);) {
        const char *name = at.option->name;
        json_t *value = json_object_get(state->fixed, name);
        if (at.option->scope != FA_SCOPE_FIXED || !value || fa_fixed_is_default(at.option, value) ||
            (state->is_relay && fa_text_list_has(&fa_relay_inherited, name))) {
            continue;
        }
        if (fa_text_list_has(reset, name)) {
            return fa_fail(err, FA_INVALID,
                           "--%s is fixed for the run in %s, so it cannot be reset; use another --state-dir "
                           "for a new run",
                           name, state->root.text);
        }
        if (json_object_set(earlier, name, value) != 0) {
            return fa_fail_memory(err);
        }
    }
    return true;
}

static bool consult_run(fa_config *config, const char *name, json_t *earlier, bool has_file, fa_error *err)
{
    fa_state state;
    bool ok = fa_state_peek(&state, fa_run_directory(config->run.state_dir, name).text, err);
    if (ok && state.has_run && !state.is_relay && fa_has_parent(&config->upstream)) {
        /* Opening the run refuses it, for a better reason than its options would. */
        json_object_clear(earlier);
    } else if (ok && state.has_run) {
        ok = !fa_is_first_run(name) || add_fixed(earlier, &state, &config->run.reset, err);
        config->is_inferred = !has_file;
        ok = ok && (has_file || fa_infer_options(&state, config, earlier, err));
    } else if (!ok) {
        ok = err->code != FA_CORRUPT || !fa_is_first_run(name); /* opening the run reports it */
    }
    fa_state_close(&state);
    return ok;
}

/* A later run's own options beat the daemon's. Without a warning, the operator would not know that they did.
 */
static void note_own_options(fa_config *config, const fa_run_entry *served)
{
    config->has_own_end = served->is_stopped;
    for (size_t i = 0; i < json_array_size(served->options); i++) {
        const char *own = json_string_value(json_array_get(served->options, i));
        fa_name name = fa_name_of("%.*s", own ? (int)strcspn(own, "=") : 0, own ? own : "");
        config->has_own_end |= strcmp(name.text, "rounds") == 0;
        if (fa_config_has(config, name.text) || fa_text_list_has(&config->run.reset, name.text)) {
            fa_log(FA_LOG_WARNING,
                   "run '%s' keeps the --%s that `fedagg run start` gave it; this start's --%s is for later "
                   "runs",
                   served->name, own, name.text);
        }
    }
}

static json_t *load_earlier(fa_config *config, fa_error *err)
{
    json_t *earlier = fa_stored_options_load(config->run.state_dir, err);
    bool has_file = earlier != NULL;
    if (!has_file && err->code != FA_NOT_FOUND) {
        return NULL;
    }
    earlier = has_file ? earlier : json_object();
    fa_catalog catalog = {0};
    bool ok = earlier || fa_fail_memory(err);
    if (ok && fa_catalog_load(&catalog, config->run.state_dir, err)) {
        const fa_run_entry *served = fa_catalog_served(&catalog);
        if (served) {
            note_own_options(config, served);
            ok = consult_run(config, served->name, earlier, has_file, err);
        }
    } else if (ok) {
        ok = !fa_catalog_exists(config->run.state_dir);
    }
    fa_catalog_clear(&catalog);
    if (ok && !has_file && (config->is_inferred || fa_catalog_exists(config->run.state_dir))) {
        /* With no run to consult, nothing shows that the daemon ever deleted a version. */
        ok =
            (json_object_set_new(earlier, LENIENT, json_true()) == 0 &&
             (config->is_inferred || json_object_set_new(earlier, "keep-versions", json_string("0")) == 0)) ||
            fa_fail_memory(err);
    }
    if (!ok) {
        json_decref(earlier);
        return NULL;
    }
    return earlier;
}

bool fa_recall_options(fa_config *config, fa_error *err)
{
    fa_remembered_options *self = &config->run.remembered;
    self->given = collect_given(config, err);
    json_t *earlier = self->given ? load_earlier(config, err) : NULL;
    self->kept = earlier ? fa_remembered_merge(earlier, self->given, &config->run.reset, err) : NULL;
    json_decref(earlier);
    self->is_lenient = json_object_get(self->kept, LENIENT) != NULL;
    return self->kept && fa_remembered_apply(self->kept, &config->run, err);
}

void fa_recall_release(fa_config *config)
{
    json_decref(config->run.remembered.given);
    json_decref(config->run.remembered.kept);
    config->run.remembered = (fa_remembered_options){0};
}

bool fa_recall_store(const fa_config *config, fa_error *err)
{
    json_t *kept = config->run.remembered.kept;
    json_t *stored = kept ? fa_stored_options_load(config->run.state_dir, err) : NULL;
    bool is_same = !kept || json_equal(stored, kept);
    json_decref(stored);
    if (is_same || fa_stored_options_save(config->run.state_dir, kept, err)) {
        return true;
    }
    /* With no file, the next start cannot take stale values from it. So a full disk need not stop this one.
     */
    if (config->is_inferred) {
        fa_log(FA_LOG_WARNING, "the options cannot be remembered, so give them again at the next start: %s",
               err->message);
        return true;
    }
    return fa_fail_within(err, "cannot remember the options");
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

static void log_not_given(const char *heading, json_t *kept, json_t *given)
{
    char line[LOG_LINE] = "";
    for (fa_option_cursor at = {0}; next_remembered(&at);) {
        const char *name = at.option->name;
        const json_t *value = json_object_get(given, name) ? NULL : json_object_get(kept, name);
        if (json_is_string(value)) {
            add_to_line(heading, line, name, json_string_value(value));
        }
        for (size_t i = 0; i < json_array_size(value); i++) {
            add_to_line(heading, line, name, json_string_value(json_array_get(value, i)));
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

void fa_recall_explain(const fa_config *config, fa_error *err)
{
    const fa_remembered_options *self = &config->run.remembered;
    const fa_error original = *err;
    for (fa_option_cursor at = {0}; next_remembered(&at);) {
        const char *name = at.option->name;
        if (at.option->scope == FA_SCOPE_ADJUSTABLE && json_object_get(self->kept, name) &&
            !json_object_get(self->given, name) && mentions(original.message, name)) {
            FA_APPEND(err->message, "; --%s is remembered from an earlier start, and --reset %s clears it",
                      name, name);
        }
    }
}

void fa_recall_log(const fa_config *config)
{
    const fa_remembered_options *self = &config->run.remembered;
    if (config->cluster.endpoints) {
        return; /* a replica logs the cluster's values once it has joined */
    }
    log_not_given(config->is_inferred ? "assumed from the run's files" : "remembered from an earlier start",
                  self->kept, self->given);
    if (config->is_inferred && !config->has_own_end && !json_object_get(self->kept, "rounds") &&
        !fa_has_parent(&config->upstream)) {
        fa_log(FA_LOG_WARNING,
               "%s does not record the options of its earlier starts, and --rounds is not given, so the run "
               "has no end; if it had one, start again with the whole of its last command",
               config->run.state_dir);
    }
}
