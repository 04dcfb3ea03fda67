/* Options from the command line. */
#include "server/config/options.h"

#include <string.h>

#include "core/text.h"

typedef struct {
    const fa_syntax *syntax;
    char *settings;
    char **next, **end;
    bool options_ended; /* by "--" */
    bool has_operand;
    bool given[FA_MAX_REQUIRED];
} parser;

static bool find(const parser *self, const char *name, fa_option_cursor *at)
{
    for (*at = (fa_option_cursor){0}; fa_options_next(self->syntax, at);) {
        if (strcmp(at->option->name, name) == 0) {
            return true;
        }
    }
    return false;
}

static bool set(const parser *self, const fa_option_cursor *at, const char *text, fa_error *err)
{
    return fa_option_set(at->option, text, self->settings + at->base, err) ||
           fa_fail_within(err, "--%s", at->option->name);
}

size_t fa_options_distance(const char *typed, const char *name)
{
    const char *part = strstr(name, typed);
    if (part && (part == name || part[-1] == '-')) {
        return strcmp(name, typed) == 0 ? 0 : part == name ? 1 : 2;
    }
    return 2 + fa_text_distance(typed, name);
}

static void explain_unknown(const parser *self, const char *flag, fa_error *err)
{
    const char *typed = flag + strspn(flag, "-");
    const char *nearest = "help";
    for (fa_option_cursor at = {0}; fa_options_next(self->syntax, &at);) {
        if (fa_options_distance(typed, at.option->name) < fa_options_distance(typed, nearest)) {
            nearest = at.option->name;
        }
    }
    fa_error_set(err, FA_INVALID, "unknown option %s; the nearest is --%s", flag, nearest);
}

static bool is_long_option(const char *argument)
{
    return strncmp(argument, "--", 2) == 0;
}

static void note_given(parser *self, const char *name)
{
    for (size_t i = 0; i < FA_MAX_REQUIRED && self->syntax->required[i]; i++) {
        self->given[i] |= strcmp(self->syntax->required[i], name) == 0;
    }
}

static bool take_option(parser *self, const char *argument, fa_error *err)
{
    size_t length = strcspn(argument, "=");
    fa_name flag;
    snprintf(flag.text, sizeof flag.text, "%.*s", (int)length, argument);
    fa_option_cursor at;
    if (!is_long_option(flag.text) || !find(self, flag.text + 2, &at)) {
        explain_unknown(self, flag.text, err);
        return false;
    }
    note_given(self, at.option->name);
    if (argument[length] == '=') {
        return set(self, &at, argument + length + 1, err);
    }
    if (at.option->type == FA_OPTION_SWITCH) {
        return set(self, &at, "true", err);
    }
    /* Taking the next option for the value would turn one slip into a puzzle. */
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
    memcpy(self->settings + self->syntax->operand_field, &argument, sizeof argument);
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

/* Names all that is missing at once. */
static bool check_required(const parser *self, fa_error *err)
{
    char missing[256];
    const char *operand = self->has_operand ? NULL : self->syntax->operand;
    snprintf(missing, sizeof missing, "%s", operand ? operand : "");
    for (size_t i = 0; i < FA_MAX_REQUIRED && self->syntax->required[i]; i++) {
        size_t used = strlen(missing);
        if (!self->given[i]) {
            snprintf(missing + used, sizeof missing - used, "%s--%s", used > 0 ? ", " : "",
                     self->syntax->required[i]);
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

bool fa_options_parse(const fa_syntax *syntax, int argc, char **argv, void *settings, fa_error *err)
{
    parser self = {.syntax = syntax, .settings = settings, .next = argv + 1, .end = argv + argc};
    bool ok = fa_options_set_defaults(syntax, settings, err);
    while (ok && self.next < self.end) {
        ok = take_argument(&self, err);
    }
    return ok && check_required(&self, err) && (!syntax->finish || syntax->finish(settings, err));
}
