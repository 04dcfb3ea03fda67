#include "cli/reference.h"

#include <string.h>

#define ASK "--help="

static const fa_reference_format *find_format(const char *name)
{
    const fa_reference_format *formats[] = {&fa_reference_man, &fa_reference_bash, &fa_reference_zsh,
                                            &fa_reference_fish};
    for (size_t i = 0; i < FA_COUNT(formats); i++) {
        if (strcmp(formats[i]->name, name) == 0) {
            return formats[i];
        }
    }
    return NULL;
}

const fa_reference_format *fa_reference_wanted(int argc, char **argv)
{
    return argc == 2 && strncmp(argv[1], ASK, strlen(ASK)) == 0 ? find_format(argv[1] + strlen(ASK)) : NULL;
}

static int print_command(const fa_reference_format *format, const fa_command *command)
{
    fa_name name = fa_name_of("%s", command->name);
    fa_name ask = fa_name_of(ASK "%s", format->name);
    fa_name action;
    if (!command->actions) {
        return command->run(2, (char *[]){name.text, ask.text, NULL});
    }
    if (format->actions) {
        format->actions(command);
    }
    int status = FA_EXIT_DONE;
    for (const char *rest = command->actions; *rest && status == FA_EXIT_DONE; rest += strspn(rest, " ")) {
        rest += snprintf(action.text, sizeof action.text, "%.*s", (int)strcspn(rest, " "), rest);
        status = command->run(3, (char *[]){name.text, action.text, ask.text, NULL});
    }
    return status;
}

static int print_document(const fa_reference_format *format)
{
    int status = FA_EXIT_DONE;
    format->begin(&fa_commands);
    for (size_t i = 0; i < fa_commands.count && status == FA_EXIT_DONE; i++) {
        status = print_command(format, fa_registry_at(&fa_commands, i));
    }
    fputs(format->ending, stdout);
    return status;
}

static const fa_syntax manual_syntax = {
    .command = "manual",
    .usage = "[options]",
    .about = "Print the manual page, which describes every command and option, in the format that man reads.",
    .examples = "  fedagg manual | man --local-file -\n",
    .groups = {{"Options"}},
};

int fa_command_manual(int argc, char **argv)
{
    int status;
    if (!fa_command_parse(&manual_syntax, argc, argv, &(char){0}, &status)) {
        return status;
    }
    return print_document(&fa_reference_man);
}

typedef struct {
    const char *shell;
    const fa_reference_format *format;
} completion_settings;

static bool choose_shell(void *context, fa_error *err)
{
    completion_settings *settings = context;
    settings->format = find_format(settings->shell);
    return (settings->format && settings->format != &fa_reference_man) ||
           fa_fail(err, FA_INVALID, "expected bash, zsh or fish, got '%.80s'", settings->shell);
}

static const fa_syntax completion_syntax = {
    .command = "completion",
    .usage = "bash|zsh|fish",
    .about = "Print a script that lets a shell complete fedagg's commands, options and their values. "
             "Installing fedagg also installs these scripts.",
    .examples = "  source <(fedagg completion bash)\n"
                "  fedagg completion fish > ~/.config/fish/completions/fedagg.fish\n",
    .operand = "bash|zsh|fish",
    .operand_field = offsetof(completion_settings, shell),
    .groups = {{"Options"}},
    .finish = choose_shell,
};

int fa_command_completion(int argc, char **argv)
{
    completion_settings settings = {0};
    int status;
    if (!fa_command_parse(&completion_syntax, argc, argv, &settings, &status)) {
        return status;
    }
    return print_document(settings.format);
}
