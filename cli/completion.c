/* Completion for bash, zsh and fish. Each script holds all that it offers, and never runs fedagg. */
#include <string.h>

#include "cli/reference.h"
#include "core/text.h"

/* What may be typed for an option's value, or for an operand. */
typedef struct {
    enum {
        WORDS,
        FILES,
        FOLDERS
    } kind;
    char words[1024]; /* each after a space; none if there is nothing to suggest */
} suggestion;

/* Capitals stand for something else, so "HOST:PORT|off" offers only "off", and "METRIC:max|min" nothing. */
static suggestion suggest_for_placeholder(const char *placeholder)
{
    suggestion result = {strcmp(placeholder, "DIR") == 0 ? FOLDERS
                         : strstr(placeholder, "FILE")   ? FILES
                                                         : WORDS};
    for (const char *part = placeholder; *part; part += strspn(part, "|")) {
        size_t length = strcspn(part, "|");
        if (strspn(part, "abcdefghijklmnopqrstuvwxyz0123456789-_") == length) {
            FA_APPEND(result.words, " %.*s", (int)length, part);
        } else if (strcspn(part, "abcdefghijklmnopqrstuvwxyz") < length) {
            return (suggestion){WORDS};
        }
        part += length;
    }
    return result;
}

static suggestion suggest_for_option(const fa_option *option)
{
    suggestion result = suggest_for_placeholder(fa_option_placeholder(option).text);
    for (size_t i = 0; option->names && i < option->names->count; i++) {
        FA_APPEND(result.words, " %s", *(const char *const *)fa_registry_at(option->names, i));
    }
    return result;
}

/* The first sentence, within single quotes, and with a backslash before each character of `special`. */
static void print_description(const char *text, const char *special)
{
    for (; *text && !(*text == '.' && strchr(" \n", text[1])); text++) {
        if (*text == '\'') {
            fputs("'\\''", stdout);
        } else {
            printf("%s%c", strchr(special, *text) ? "\\" : "", *text == '\n' ? ' ' : *text);
        }
    }
}

/* ---- bash: a table from "COMMAND:PLACE" to compgen's arguments, and a function that reads it. */

static void bash_row(const char *command, const char *place, const suggestion *suggested)
{
    const char *paths[] = {[WORDS] = "", [FILES] = " -f", [FOLDERS] = " -d"};
    printf("    '%s:%s') offer=(-W '%s'%s) ;;\n", command, place, suggested->words, paths[suggested->kind]);
}

static void bash_begin(const fa_registry *commands)
{
    fputs("# bash completion for fedagg, written by `fedagg completion bash`.\n\n"
          "_fedagg_look_up() {\n"
          "    case $1 in\n"
          "    ':commands') offer=(-W '",
          stdout);
    for (size_t i = 0; i < commands->count; i++) {
        printf(" %s", ((const fa_command *)fa_registry_at(commands, i))->name);
    }
    puts("') ;;");
}

static void bash_actions(const fa_command *command)
{
    printf("    '%s:commands') offer=(-W '%s') ;;\n", command->name, command->actions);
}

static void bash_syntax(const fa_syntax *syntax)
{
    printf("    '%s:options') offer=(-W '", syntax->command);
    for (fa_option_cursor at = {0}; fa_options_next(syntax, &at);) {
        printf("--%s ", at.option->name);
    }
    puts("--help') ;;");
    for (fa_option_cursor at = {0}; fa_options_next(syntax, &at);) {
        if (at.option->type != FA_OPTION_SWITCH) {
            fa_name flag = fa_name_of("--%s", at.option->name);
            suggestion suggested = suggest_for_option(at.option);
            bash_row(syntax->command, flag.text, &suggested);
        }
    }
    if (syntax->operand) {
        suggestion suggested = suggest_for_placeholder(syntax->operand);
        bash_row(syntax->command, "operand", &suggested);
    }
}

const fa_reference_format fa_reference_bash = {
    .name = "bash",
    .begin = bash_begin,
    .actions = bash_actions,
    .syntax = bash_syntax,
    .ending = "    *) return 1 ;;\n"
              "    esac\n"
              "}\n\n"
              "_fedagg() {\n"
              "    local typed=$2 before=$3 command='' i=1 offer=()\n"
              "    [[ $before != = ]] || before=${COMP_WORDS[COMP_CWORD - 2]}\n"
              "    while _fedagg_look_up \"$command:commands\" && ((i < COMP_CWORD)); do\n"
              "        command+=${command:+ }${COMP_WORDS[i]} i=$((i + 1))\n"
              "    done\n"
              "    _fedagg_look_up \"$command:commands\" ||\n"
              "        { [[ $before == --* ]] && _fedagg_look_up \"$command:$before\"; } ||\n"
              "        { [[ $typed != -* ]] && _fedagg_look_up \"$command:operand\"; } ||\n"
              "        _fedagg_look_up \"$command:options\" || return 0\n"
              "    mapfile -t COMPREPLY < <(compgen \"${offer[@]}\" -- \"$typed\")\n"
              "    [[ ${offer[2]-} == '' ]] || compopt -o filenames 2>/dev/null\n"
              "    return 0\n"
              "}\n\n"
              "complete -F _fedagg fedagg\n",
};

/* ---- zsh: a call of _arguments for each command. */

static void zsh_value(const char *placeholder, const suggestion *suggested)
{
    putchar(':');
    print_description(placeholder, ":");
    if (suggested->kind != WORDS) {
        fputs(suggested->kind == FILES ? ":_files" : ":_files -/", stdout);
    } else {
        printf(*suggested->words ? ":(%s )" : ": %s", suggested->words);
    }
}

static void zsh_begin(const fa_registry *commands)
{
    fputs("#compdef fedagg\n"
          "# zsh completion for fedagg, written by `fedagg completion zsh`.\n\n"
          "_fedagg_choose() {\n"
          "    local -a choices=(\"${@:2}\")\n"
          "    shift words\n"
          "    if ((--CURRENT == 1)); then\n"
          "        _describe command choices\n"
          "    else\n"
          "        _fedagg_command \"$1$words[1]\"\n"
          "    fi\n"
          "}\n\n"
          "_fedagg_command() {\n"
          "    case $1 in\n"
          "    '') _fedagg_choose ''",
          stdout);
    for (size_t i = 0; i < commands->count; i++) {
        const fa_command *command = fa_registry_at(commands, i);
        printf(" \\\n        '%s:", command->name);
        print_description(command->summary, "");
        putchar('\'');
    }
    puts(" ;;");
}

static void zsh_actions(const fa_command *command)
{
    printf("    '%s') _fedagg_choose '%s ' %s ;;\n", command->name, command->name, command->actions);
}

static void zsh_syntax(const fa_syntax *syntax)
{
    printf("    '%s') _arguments -S '--help[Show the help]'", syntax->command);
    for (fa_option_cursor at = {0}; fa_options_next(syntax, &at);) {
        bool takes_value = at.option->type != FA_OPTION_SWITCH;
        printf(" \\\n        '%s--%s%s[", at.option->repeats ? "*" : "", at.option->name,
               takes_value ? "=" : "");
        print_description(at.option->help, "[]\\");
        putchar(']');
        if (takes_value) {
            suggestion suggested = suggest_for_option(at.option);
            zsh_value(fa_option_placeholder(at.option).text, &suggested);
        }
        putchar('\'');
    }
    if (syntax->operand) {
        suggestion suggested = suggest_for_placeholder(syntax->operand);
        fputs(" \\\n        '", stdout);
        zsh_value(syntax->operand, &suggested);
        putchar('\'');
    }
    puts(" ;;");
}

const fa_reference_format fa_reference_zsh = {
    .name = "zsh",
    .begin = zsh_begin,
    .actions = zsh_actions,
    .syntax = zsh_syntax,
    .ending = "    esac\n"
              "}\n\n"
              "_fedagg_command ''\n",
};

/* ---- fish: a line for each thing offered, with the condition for it. */

static void fish_value(const suggestion *suggested)
{
    if (suggested->kind == FILES) {
        fputs(" -F", stdout);
    } else {
        printf(" -f -a '%s'",
               suggested->kind == FOLDERS ? "(__fish_complete_directories)" : suggested->words);
    }
}

static void fish_description(const char *text)
{
    fputs(" -d '", stdout);
    print_description(text, "\\");
    puts("'");
}

static void fish_begin(const fa_registry *commands)
{
    puts("# fish completion for fedagg, written by `fedagg completion fish`.\n\n"
         "function __fedagg_after\n"
         "    set -l words (commandline -opc)\n"
         "    test \"$words[2..-1]\" = \"$argv\"\n"
         "end\n\n"
         "function __fedagg_in\n"
         "    set -l words (commandline -opc)\n"
         "    string match -q -- \"$argv *\" \"$words[2..-1] \"\n"
         "end\n\n"
         "complete -c fedagg -f");
    for (size_t i = 0; i < commands->count; i++) {
        const fa_command *command = fa_registry_at(commands, i);
        printf("complete -c fedagg -n __fedagg_after -a %s", command->name);
        fish_description(command->summary);
    }
}

static void fish_actions(const fa_command *command)
{
    printf("complete -c fedagg -n '__fedagg_after %s' -a '%s'\n", command->name, command->actions);
}

static void fish_syntax(const fa_syntax *syntax)
{
    printf("complete -c fedagg -n '__fedagg_in %s' -l help -d 'Show the help'\n", syntax->command);
    for (fa_option_cursor at = {0}; fa_options_next(syntax, &at);) {
        printf("complete -c fedagg -n '__fedagg_in %s' -l %s", syntax->command, at.option->name);
        if (at.option->type != FA_OPTION_SWITCH) {
            suggestion suggested = suggest_for_option(at.option);
            fputs(" -r", stdout);
            fish_value(&suggested);
        }
        fish_description(at.option->help);
    }
    if (syntax->operand) {
        suggestion suggested = suggest_for_placeholder(syntax->operand);
        printf("complete -c fedagg -n '__fedagg_in %s'", syntax->command);
        fish_value(&suggested);
        putchar('\n');
    }
}

const fa_reference_format fa_reference_fish = {
    .name = "fish",
    .begin = fish_begin,
    .actions = fish_actions,
    .syntax = fish_syntax,
    .ending = "",
};
