#include "cli/commands.h"

#include "cli/reference.h"

bool fa_command_parse(const fa_syntax *syntax, int argc, char **argv, void *settings, int *status)
{
    const fa_reference_format *format = fa_reference_wanted(argc, argv);
    if (format) {
        format->syntax(syntax);
        *status = FA_EXIT_DONE;
        return false;
    }
    if (fa_options_want_help(argc, argv)) {
        fa_options_print_help(syntax, stdout);
        *status = FA_EXIT_DONE;
        return false;
    }
    fa_error err;
    if (!fa_options_parse(syntax, argc, argv, settings, &err)) {
        *status = fa_command_misuse(syntax, &err);
        return false;
    }
    return true;
}

int fa_command_fail(const fa_error *err)
{
    fprintf(stderr, "fedagg: %s\n", err->message);
    return FA_EXIT_FAILED;
}

int fa_command_misuse(const fa_syntax *syntax, const fa_error *err)
{
    fprintf(stderr, "fedagg %s: %s\nTry 'fedagg %s --help'.\n", syntax->command, err->message,
            syntax->command);
    return FA_EXIT_USAGE;
}
