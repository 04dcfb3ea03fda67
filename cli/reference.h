/* The manual page and the shells' completion, written from the tables that the commands are parsed by. Only
 * the main thread uses it.
 *
 * A command keeps its fa_syntax to itself. So each is run with the one argument --help=FORMAT, which
 * fa_command_parse answers with that command's part of the document. */
#pragma once

#include "cli/commands.h"

/* One kind of document. Each part prints on standard output. */
typedef struct {
    const char *name;
    void (*begin)(const fa_registry *commands); /* of fa_command */
    void (*actions)(const fa_command *command); /* optional; for a command that has some */
    void (*syntax)(const fa_syntax *syntax);
    const char *ending;
} fa_reference_format;

extern const fa_reference_format fa_reference_man, fa_reference_bash, fa_reference_zsh, fa_reference_fish;

/* The format that the arguments ask for with --help=FORMAT, or NULL. */
const fa_reference_format *fa_reference_wanted(int argc, char **argv);
