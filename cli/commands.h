/* The subcommands. Each gets its own name as argv[0], and returns the exit status. All the code in this
 * folder runs on the main thread. */
#pragma once

#include "server/base/options/options.h"

enum {
    FA_EXIT_DONE = 0,
    FA_EXIT_FAILED = 1,
    FA_EXIT_USAGE = 2,
    FA_EXIT_REFUSED = 3, /* the server refused the update */
};

typedef struct {
    const char *name;
    int (*run)(int argc, char **argv);
    const char *summary;
    const char *actions; /* "start list", if one of these words follows the name, each with its own syntax */
} fa_command;

extern const fa_registry fa_commands;

int fa_command_serve(int argc, char **argv);
int fa_command_init(int argc, char **argv);
int fa_command_keygen(int argc, char **argv);
int fa_command_enroll(int argc, char **argv);
int fa_command_revoke(int argc, char **argv);
int fa_command_identities(int argc, char **argv);
int fa_command_peers(int argc, char **argv);
int fa_command_renew(int argc, char **argv);
int fa_command_push(int argc, char **argv);
int fa_command_pull(int argc, char **argv);
int fa_command_status(int argc, char **argv);
int fa_command_history(int argc, char **argv);
int fa_command_run(int argc, char **argv);
int fa_command_run_start(int argc, char **argv);
int fa_command_control(int argc, char **argv); /* pause, close, adjust, rollback and the like */
int fa_command_drain(int argc, char **argv);
int fa_command_audit(int argc, char **argv);
int fa_command_plan(int argc, char **argv);
int fa_command_kernels(int argc, char **argv);
int fa_command_verify(int argc, char **argv);
int fa_command_manual(int argc, char **argv);
int fa_command_completion(int argc, char **argv);

/* Fills in `settings` from the command line. Returns whether the command should go on; if not, the help or an
 * error has been printed, and `status` is what to exit with:
 *
 *     int status;
 *     if (!fa_command_parse(&syntax, argc, argv, &settings, &status)) {
 *         return status;
 *     } */
bool fa_command_parse(const fa_syntax *syntax, int argc, char **argv, void *settings, int *status);

/* Prints "fedagg: MESSAGE" on standard error, and returns FA_EXIT_FAILED. */
int fa_command_fail(const fa_error *err);
/* Prints a mistake in the command's options, and returns FA_EXIT_USAGE. */
int fa_command_misuse(const fa_syntax *syntax, const fa_error *err);
