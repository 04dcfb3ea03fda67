/* Options from the command line, and the order of all the sources. */
#include "server/base/options/layers.h"

#include <stdlib.h>
#include <string.h>

#include "core/text.h"

typedef struct {
    const fa_syntax *syntax;
    fa_layers *layers;
    char **next, **end;
    const char **file;  /* on a first pass, which only looks for --config: where its value goes */
    bool options_ended; /* by "--" */
    bool has_operand;
} parser;

static bool set(const parser *self, const fa_option_cursor *at, const char *text, fa_error *err)
{
    if (self->file) {
        *self->file = strcmp(at->option->name, "config") == 0 ? text : *self->file;
        return true;
    }
    return fa_layers_set(self->layers, FA_LAYER_FLAGS, at, text, err) ||
           fa_fail_within(err, "--%s", at->option->name);
}

static bool is_long_option(const char *argument)
{
    return strncmp(argument, "--", 2) == 0;
}

static bool take_option(parser *self, const char *argument, fa_error *err)
{
    size_t length = strcspn(argument, "=");
    fa_name flag = fa_name_of("%.*s", (int)length, argument);
    fa_option_cursor at;
    if (!is_long_option(flag.text) || !fa_options_find(self->syntax, flag.text + 2, &at)) {
        const char *typed = flag.text + strspn(flag.text, "-");
        return fa_fail(err, FA_INVALID, "unknown option %s; the nearest is --%s", flag.text,
                       fa_options_nearest_flag(self->syntax, typed));
    }
    if (argument[length] == '=') {
        return set(self, &at, argument + length + 1, err);
    }
    if (at.option->type == FA_OPTION_SWITCH) {
        return set(self, &at, "true", err);
    }
    /* Taking the next option for the value would make the mistake hard to find. */
    if (self->next == self->end || is_long_option(*self->next)) {
        return fa_fail(err, FA_INVALID, "%s needs a value: %s %s", flag.text, flag.text,
                       fa_option_placeholder(at.option).text);
    }
    return set(self, &at, *self->next++, err);
}

static bool take_operand(parser *self, const char *argument, fa_error *err)
{
    if (!self->syntax->operand || self->has_operand) {
        return fa_fail(err, FA_INVALID, "unexpected argument '%.200s'", argument);
    }
    memcpy(self->layers->settings + self->syntax->operand_field, &argument, sizeof argument);
    self->has_operand = *argument != '\0';
    return true;
}

static bool take_argument(parser *self, fa_error *err)
{
    const char *argument = *self->next++;
    if (self->options_ended || argument[0] != '-' || argument[1] == '\0') {
        return take_operand(self, argument, err);
    }
    self->options_ended = strcmp(argument, "--") == 0;
    return self->options_ended || take_option(self, argument, err);
}

static bool take_arguments(parser *self, fa_error *err)
{
    bool ok = true;
    while (ok && self->next < self->end) {
        ok = take_argument(self, err);
    }
    return ok;
}

static bool is_supplied(const fa_layers *layers, const char *name)
{
    if (layers->syntax->may_come_later && layers->syntax->may_come_later(layers->settings, name)) {
        return true;
    }
    fa_option_cursor at;
    return fa_options_find(layers->syntax, name, &at) && at.number <= FA_MAX_OPTIONS &&
           layers->given[at.number - 1] != FA_LAYER_NONE;
}

/* Names all that is missing at once. */
static bool check_required(const parser *self, fa_error *err)
{
    char missing[256] = "";
    if (self->syntax->operand && !self->syntax->operand_is_optional && !self->has_operand) {
        FA_APPEND(missing, "%s", self->syntax->operand);
    }
    for (size_t i = 0; i < FA_MAX_REQUIRED && self->syntax->required[i]; i++) {
        if (!is_supplied(self->layers, self->syntax->required[i])) {
            FA_APPEND(missing, "%s--%s", *missing ? ", " : "", self->syntax->required[i]);
        }
    }
    return !*missing || fa_fail(err, FA_INVALID, "missing %s", missing);
}

bool fa_options_want_help(int argc, char **argv)
{
    for (int i = 1; i < argc && strcmp(argv[i], "--") != 0; i++) {
        if (strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-h") == 0) {
            return true;
        }
    }
    return false;
}

static bool read_file(parser ahead, fa_error *err)
{
    const char *path = getenv("FEDAGG_CONFIG");
    ahead.file = &path;
    return take_arguments(&ahead, err) && (!path || !*path || fa_layers_read_file(ahead.layers, path, err));
}

bool fa_options_parse(const fa_syntax *syntax, int argc, char **argv, void *settings, fa_error *err)
{
    fa_layers layers = {.syntax = syntax, .settings = settings};
    parser self = {.syntax = syntax, .layers = &layers, .next = argv + 1, .end = argv + argc};
    bool ok = fa_options_set_defaults(syntax, settings, err) &&
              (!syntax->configurable || read_file(self, err)) && fa_layers_read_variables(&layers, err) &&
              take_arguments(&self, err) && check_required(&self, err) &&
              (!syntax->finish || syntax->finish(settings, err));
    if (!ok && syntax->configurable) {
        fa_option_file_close(fa_layers_file(&layers));
    }
    return ok;
}
