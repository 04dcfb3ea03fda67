/* Prints --help from the tables. */
#include "server/base/options/options.h"

#include <string.h>

#include "core/text.h"

enum {
    WIDTH = 80,
    HELP_COLUMN = 28
};

/* Prints words from the column `indent`, where the cursor already is, and ends the last line. */
static void print_wrapped(const char *text, int indent, FILE *out)
{
    int column = indent;
    while (*text) {
        int length = (int)strcspn(text, " \n");
        if (column > indent && column + 1 + length > WIDTH) {
            column = fprintf(out, "\n%*s", indent, "") - 1;
        }
        column += fprintf(out, "%s%.*s", column > indent ? " " : "", length, text);
        for (text += length; *text == ' ' || *text == '\n'; text++) {
            if (*text == '\n') {
                column = fprintf(out, "\n%*s", indent, "") - 1;
            }
        }
    }
    fputc('\n', out);
}

static void print_entry(const char *flag, const char *placeholder, const char *text, FILE *out)
{
    int column = fprintf(out, "  --%s%s%s", flag, *placeholder ? " " : "", placeholder);
    if (column + 2 > HELP_COLUMN) {
        fputc('\n', out);
        column = 0;
    }
    fprintf(out, "%*s", HELP_COLUMN - column, "");
    print_wrapped(text, HELP_COLUMN, out);
}

bool fa_option_is_required(const fa_syntax *syntax, const fa_option *option)
{
    for (size_t i = 0; i < FA_MAX_REQUIRED && syntax->required[i]; i++) {
        if (strcmp(syntax->required[i], option->name) == 0) {
            return true;
        }
    }
    return false;
}

static void print_option(const fa_syntax *syntax, const fa_option *option, FILE *out)
{
    const char *fallback = option->fallback ? option->fallback : option->implied;
    char text[1024];
    if (fa_option_is_required(syntax, option)) {
        snprintf(text, sizeof text, "%s Required.", option->help);
    } else if (option->names) {
        snprintf(text, sizeof text, "%s One of: %s. Default: %s.", option->help, fa_option_range(option).text,
                 fallback);
    } else if (fallback) {
        snprintf(text, sizeof text, "%s Default: %s.", option->help, fallback);
    } else {
        snprintf(text, sizeof text, "%s%s", option->help, option->repeats ? " May be repeated." : "");
    }
    if (option->variable) {
        FA_APPEND(text, " Or set %s.", fa_option_variable(syntax, option).text);
    }
    print_entry(option->name, fa_option_placeholder(option).text, text, out);
}

void fa_options_print_help(const fa_syntax *syntax, FILE *out)
{
    fprintf(out, "Usage: %s%s %s\n\n", syntax->standalone ? "" : "fedagg ", syntax->command, syntax->usage);
    print_wrapped(syntax->about, 0, out);
    for (const fa_option_group *group = syntax->groups; group < syntax->groups + FA_MAX_OPTION_GROUPS;
         group++) {
        if (group->title) {
            fprintf(out, "\n%s:\n", group->title);
        }
        for (size_t i = 0; i < group->options.count; i++) {
            print_option(syntax, fa_registry_at(&group->options, i), out);
        }
    }
    print_entry("help", "", "Show this help.", out);
    if (syntax->examples) {
        fprintf(out, "\nExamples:\n%s", syntax->examples);
    }
}
