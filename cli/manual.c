/* The manual page, in the macros of man(7). */
#include <string.h>

#include "cli/reference.h"

/* Text as roff must have it, for these characters to be shown as they are typed. */
static void print_escaped(const char *text, size_t length)
{
    static const char special[] = "-\\'`\"~^";
    static const char *const escapes[] = {"\\-", "\\e", "\\(aq", "\\(ga", "\\(dq", "\\(ti", "\\(ha"};
    for (size_t i = 0; i < length; i++) {
        const char *found = strchr(special, text[i]);
        if (found) {
            fputs(escapes[found - special], stdout);
        } else {
            putchar(text[i]);
        }
    }
}

static void print_between(const char *before, const char *text, const char *after)
{
    fputs(before, stdout);
    print_escaped(text, strlen(text));
    fputs(after, stdout);
}

static void print_lines(const char *text)
{
    while (*text) {
        size_t length = strcspn(text, "\n");
        fputs(length == 0 ? ".sp" : *text == '.' ? "\\&" : "", stdout);
        print_escaped(text, length);
        putchar('\n');
        text += length + (text[length] == '\n');
    }
}

static void begin(const fa_registry *commands)
{
    puts(".TH FEDAGG 1 \"\" \"fedagg " FA_VERSION "\" \"User Commands\"\n"
         ".nh\n.ad l\n"
         ".SH NAME\n"
         "fedagg \\- federated-learning aggregation daemon, and its command-line client\n"
         ".SH SYNOPSIS\n"
         "\\fBfedagg\\fR \\fICOMMAND\\fR [\\fIoptions\\fR]\n"
         ".SH DESCRIPTION\n"
         "Clients push updates of a model over gRPC. fedagg checks them, combines them, and publishes\n"
         "each round's model as a safetensors file.");
    for (size_t i = 0; i < commands->count; i++) {
        const fa_command *command = fa_registry_at(commands, i);
        print_between(".TP 14\n\\fB", command->name, "\\fR\n");
        print_between("", command->summary, ".\n");
    }
    puts(".SH COMMANDS");
}

static void print_option(const fa_syntax *syntax, const fa_option *option)
{
    const char *fallback = option->fallback ? option->fallback : option->implied;
    fa_name range = fa_option_range(option);
    print_between(".TP\n\\fB\\-\\-", option->name, "\\fR");
    print_between(" \\fI", fa_option_placeholder(option).text, "\\fR\n");
    print_lines(option->help);
    if (*range.text) {
        print_between(option->names ? "One of: " : "Range: ", range.text, ".\n");
    }
    if (fa_option_is_required(syntax, option)) {
        puts("Required.");
    } else if (fallback) {
        print_between("Default: ", fallback, ".\n");
    }
    if (option->repeats) {
        puts("May be repeated.");
    }
}

static void print_syntax(const fa_syntax *syntax)
{
    print_between(".SS fedagg ", syntax->command, "\n");
    print_between("\\fBfedagg ", syntax->command, "\\fR ");
    print_between("", syntax->usage, "\n.PP\n");
    print_lines(syntax->about);
    for (fa_option_cursor at = {0}; fa_options_next(syntax, &at);) {
        const fa_option_group *group = &syntax->groups[at.group];
        if (group->title && at.option == fa_registry_at(&group->options, 0)) {
            print_between(".PP\n", group->title, ":\n");
        }
        print_option(syntax, at.option);
    }
    if (syntax->examples) {
        puts(".PP\nExamples:\n.PP\n.EX");
        print_lines(syntax->examples);
        puts(".EE");
    }
}

const fa_reference_format fa_reference_man = {
    .name = "man",
    .begin = begin,
    .syntax = print_syntax,
    .ending = ".SH EXIT STATUS\n"
              "0 done, 1 failed, 2 wrong usage, 3 update refused.\n"
              ".SH SEE ALSO\n"
              "The guides in \\fIshare/doc/fedagg/docs\\fR, under the prefix where fedagg is installed.\n"
              "Begin with \\fIREADME.md\\fR.\n",
};
