/* Options from a YAML file: one map from the options' names to their values. A value is text, as it would be
 * typed, or a list or a map of those where the option has several. Nothing nests deeper. */
#include "server/base/options/layers.h"

#include <ctype.h>
#include <sys/stat.h>

#include "core/fs.h"
#include "core/text.h"
#include "server/base/options/values.h"
#include "server/base/options/yaml_reader.h"

typedef struct {
    fa_layers *layers;
    fa_yaml yaml;
    fa_path folder;               /* with its last slash, or empty for the current one */
    fa_option_cursor at;          /* the option whose value is being read */
    size_t lines[FA_MAX_OPTIONS]; /* where each has been given */
} yaml_reader;

static bool takes(const yaml_reader *self, const char *placeholder)
{
    return self->at.option->placeholder && strcmp(self->at.option->placeholder, placeholder) == 0;
}

static bool is_at(const yaml_reader *self, yaml_event_type_t type)
{
    return self->yaml.event.type == type;
}

/* Whether it is refused depends on the state directory, which is not known yet. */
static void note_if_unclear(const yaml_reader *self, const char *setting)
{
    fa_option_file *file = fa_layers_file(self->layers);
    fa_error ignored;
    if (!file->unclear_setting && !fa_setting_check(setting, &ignored)) {
        file->unclear_setting = setting;
        file->unclear_line = self->yaml.line;
    }
}

/* `text` is NULL if it could not be made. */
static bool set(yaml_reader *self, const char *text, fa_error *err)
{
    if (text && self->at.option->read == fa_read_setting) {
        note_if_unclear(self, text);
    }
    return text && fa_layers_set(self->layers, FA_LAYER_FILE, &self->at, text, err);
}

static bool set_path(yaml_reader *self, const char *text, fa_error *err)
{
    if (isalpha((unsigned char)text[0]) && text[1] == ':' && (text[2] == '\\' || text[2] == '/')) {
        return fa_fail(err, FA_INVALID, "'%.200s' is on a Windows drive; give its path on this machine",
                       text);
    }
    fa_path path = fa_path_of("%s", text);
    if (!*path.text) {
        return fa_fail(err, FA_INVALID, "the path is %s", *text ? "too long" : "empty");
    }
    for (char *slash = strchr(path.text, '\\'); slash; slash = strchr(slash, '\\')) {
        *slash = '/';
    }
    const char *home = strncmp(path.text, "~/", 2) == 0 ? getenv("HOME") : NULL;
    const char *start = home ? home : path.text[0] == '/' ? "" : self->folder.text;
    return set(self, fa_layers_format(self->layers, err, "%s%s", start, path.text + (home != NULL)), err);
}

static bool take_scalar(yaml_reader *self, fa_error *err)
{
    const char *text = fa_yaml_text(&self->yaml);
    if (!text) {
        return fa_fail(err, FA_INVALID, "expected one value here, not a list or a map");
    }
    if (fa_yaml_is_null(&self->yaml)) {
        return fa_fail(err, FA_INVALID, "it has no value; give one, or remove the line");
    }
    return takes(self, "FILE") || takes(self, "DIR")
               ? set_path(self, text, err)
               : set(self, fa_layers_format(self->layers, err, "%s", text), err);
}

static bool take_list(yaml_reader *self, fa_error *err)
{
    for (size_t count = 0; fa_yaml_next(&self->yaml, err); count++) {
        if (is_at(self, YAML_SEQUENCE_END_EVENT)) {
            return true;
        }
        if (count == FA_MAX_REPEATS) {
            return fa_fail(err, FA_INVALID, "a list can have %d items", FA_MAX_REPEATS);
        }
        if (!take_scalar(self, err)) {
            return false;
        }
    }
    return false;
}

/* For an option whose one value is a list with commas. */
static bool take_names(yaml_reader *self, fa_error *err)
{
    char names[1024] = "";
    while (fa_yaml_next(&self->yaml, err)) {
        const char *name = fa_yaml_text(&self->yaml);
        if (is_at(self, YAML_SEQUENCE_END_EVENT)) {
            return set(self, fa_layers_format(self->layers, err, "%s", names), err);
        }
        if (!name || strlen(names) + strlen(name) + 2 > sizeof names) {
            return fa_fail(err, FA_INVALID, "expected a short list of names");
        }
        FA_APPEND(names, "%s%s", *names ? "," : "", name);
    }
    return false;
}

/* Quotes are passed on, since they keep "007" from becoming a number. */
static bool take_setting(yaml_reader *self, fa_error *err)
{
    const fa_text_list *list = (void *)(self->layers->settings + self->at.base + self->at.option->field);
    size_t before = list->count;
    const char *text = fa_yaml_text(&self->yaml);
    if (!text || strchr(text, '=')) {
        return fa_fail(err, FA_INVALID, "expected a key without '=', as in lr: 0.01");
    }
    const char *key = fa_layers_format(self->layers, err, "%s", text);
    if (!key || !fa_yaml_next(&self->yaml, err)) {
        return false;
    }
    text = fa_yaml_text(&self->yaml);
    if (!text || fa_yaml_is_null(&self->yaml)) {
        return fa_fail(err, FA_INVALID, "'%.128s' needs one value: a number, true, false or text", key);
    }
    const char *quote = fa_yaml_is_quoted(&self->yaml) ? "\"" : "";
    return set(self, fa_layers_format(self->layers, err, "%s=%s%s%s", key, quote, text, quote), err) &&
           (list->count > before || fa_fail(err, FA_INVALID, "'%.128s' is given twice", key));
}

static bool take_map(yaml_reader *self, bool (*take_entry)(yaml_reader *, fa_error *), fa_error *err)
{
    while (fa_yaml_next(&self->yaml, err)) {
        if (is_at(self, YAML_MAPPING_END_EVENT)) {
            return true;
        }
        if (!take_entry(self, err)) {
            return false;
        }
    }
    return false;
}

static bool take_value(yaml_reader *self, fa_error *err)
{
    bool repeats = self->at.option->repeats;
    if (is_at(self, YAML_SEQUENCE_START_EVENT) && (repeats || takes(self, "NAME,..."))) {
        return repeats ? take_list(self, err) : take_names(self, err);
    }
    if (is_at(self, YAML_MAPPING_START_EVENT) && repeats && takes(self, "KEY=VALUE")) {
        return take_map(self, take_setting, err);
    }
    return (repeats && fa_yaml_is_null(&self->yaml)) || take_scalar(self, err);
}

static bool take_option(yaml_reader *self, fa_error *err)
{
    const fa_syntax *syntax = self->layers->syntax;
    const char *key = fa_yaml_text(&self->yaml);
    if (!key) {
        return fa_fail(err, FA_INVALID, "expected an option's name");
    }
    if (!fa_options_find(syntax, key, &self->at) || self->at.number > FA_MAX_OPTIONS) {
        return fa_fail(err, FA_INVALID, "unknown key '%.80s'; the nearest is '%s'", key,
                       fa_options_nearest_key(syntax, key + strspn(key, "-")));
    }
    if (self->at.option->command_only) {
        return fa_fail(err, FA_INVALID, "'%s' cannot be in a file: give it as --%s", key, key);
    }
    size_t *line = &self->lines[self->at.number - 1];
    if (*line > 0) {
        return fa_fail(err, FA_INVALID, "'%s' was already given on line %zu", key, *line);
    }
    *line = self->yaml.line;
    return (fa_yaml_next(&self->yaml, err) && take_value(self, err)) ||
           fa_fail_within(err, "%s", self->at.option->name);
}

static bool take_document(yaml_reader *self, fa_error *err)
{
    if (!fa_yaml_next(&self->yaml, err)) {
        return false;
    }
    if (is_at(self, YAML_MAPPING_START_EVENT)) {
        return take_map(self, take_option, err);
    }
    return fa_yaml_is_null(&self->yaml) ||
           fa_fail(err, FA_INVALID, "expected lines like 'rounds: 20', with a space after the colon");
}

static bool take_stream(yaml_reader *self, fa_error *err)
{
    for (bool first = true; fa_yaml_next(&self->yaml, err);) {
        if (is_at(self, YAML_STREAM_END_EVENT)) {
            return true;
        }
        if (is_at(self, YAML_DOCUMENT_START_EVENT)) {
            if (!first) {
                return fa_fail(err, FA_INVALID, "a second document starts here, and only one is allowed");
            }
            if (!take_document(self, err)) {
                return false;
            }
            first = false;
        }
    }
    return false;
}

/* Standard input and pipes are in no folder that their writer could mean. */
static fa_path folder_of(const char *path)
{
    struct stat status;
    const char *slash = strrchr(path, '/');
    bool placed =
        slash && strcmp(path, "/dev/stdin") != 0 && stat(path, &status) == 0 && S_ISREG(status.st_mode);
    return fa_path_of("%.*s", placed ? (int)(slash + 1 - path) : 0, path);
}

bool fa_layers_read_file(fa_layers *layers, const char *path, fa_error *err)
{
    yaml_reader self = {.layers = layers, .folder = folder_of(path)};
    bool ok = fa_yaml_open(&self.yaml, path, err) &&
              (take_stream(&self, err) || fa_fail_within(err, "%s, line %zu", path, self.yaml.line));
    fa_yaml_close(&self.yaml);
    return ok;
}
