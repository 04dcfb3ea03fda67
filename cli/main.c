#include <string.h>

#include "cli/commands.h"

static const fa_command commands[] = {
    {"init", fa_command_init, "Create a configuration and certificates for a secure daemon"},
    {"serve", fa_command_serve, "Run the daemon"},
    {"keygen", fa_command_keygen, "Make a site's own key, and its request to be enrolled"},
    {"enroll", fa_command_enroll, "Enroll a site, and write its credentials file"},
    {"revoke", fa_command_revoke, "Revoke a site's credentials"},
    {"identities", fa_command_identities, "List who is enrolled"},
    {"peers", fa_command_peers, "Print or check the list of the sites' public keys"},
    {"renew", fa_command_renew, "Give the server a new certificate"},
    {"push", fa_command_push, "Send a model file as one client's update"},
    {"pull", fa_command_pull, "Fetch a version of the model"},
    {"status", fa_command_status, "Show the open round, and the last few"},
    {"history", fa_command_history, "Show every round and evaluation: a table, JSON or CSV"},
    {"run", fa_command_run, "Start, list, stop or delete the daemon's runs", "start list stop delete"},
    {"pause", fa_command_control, "Pause the run"},
    {"resume", fa_command_control, "Resume a paused run"},
    {"close", fa_command_control, "Close the open round now"},
    {"extend", fa_command_control, "Give the run more rounds"},
    {"adjust", fa_command_control, "Change the round size or timeout, or the clients' settings"},
    {"block", fa_command_control, "Keep a client out of the run"},
    {"unblock", fa_command_control, "Let a blocked client back in"},
    {"rollback", fa_command_control, "Restore an earlier version of the model"},
    {"drain", fa_command_drain, "Prepare a replica to leave its cluster"},
    {"audit", fa_command_audit, "Show what admins have done"},
    {"plan", fa_command_plan, "Show the kernels, memory and disk that a model needs"},
    {"kernels", fa_command_kernels, "List the kernels, and those that this CPU selects"},
    {"verify", fa_command_verify, "Check a state directory, changing nothing"},
    {"manual", fa_command_manual, "Print the manual page"},
    {"completion", fa_command_completion, "Print a shell's completion script"},
};

const fa_registry fa_commands = FA_REGISTRY("command", commands);

static void print_overview(FILE *out)
{
    fputs("Usage: fedagg COMMAND [options]\n\n"
          "A federated-learning aggregation server, and its command-line client.\n\n"
          "Commands:\n",
          out);
    for (size_t i = 0; i < FA_COUNT(commands); i++) {
        fprintf(out, "  %-11s %s\n", commands[i].name, commands[i].summary);
    }
    fputs("\nOne round, with two clients:\n"
          "  fedagg serve --model init.safetensors --state-dir run1 --clients-per-round 2 &\n"
          "  fedagg push a.safetensors --name site-a --weight 6000\n"
          "  fedagg push b.safetensors --name site-b --weight 2000\n"
          "  fedagg pull mean.safetensors --version 1\n\n"
          "`fedagg COMMAND --help` lists a command's options, and `fedagg --version` gives\n"
          "the version. Exit status: 0 done, 1 failed, 2 wrong usage, 3 update refused.\n",
          out);
}

static int reject(const char *typed)
{
    const char *word = typed + strspn(typed, "-");
    const char *nearest = commands[0].name;
    for (size_t i = 1; i < FA_COUNT(commands); i++) {
        if (fa_options_distance(word, commands[i].name) < fa_options_distance(word, nearest)) {
            nearest = commands[i].name;
        }
    }
    fa_error err;
    if (word == typed) {
        fa_error_set(&err, FA_INVALID, "unknown command '%.80s'; the nearest is '%s'", typed, nearest);
    } else {
        fa_error_set(&err, FA_INVALID, "expected a command before '%.80s'", typed);
    }
    fprintf(stderr, "fedagg: %s\nTry 'fedagg --help'.\n", err.message);
    return FA_EXIT_USAGE;
}

static int run_command(int argc, char **argv)
{
    const fa_command *found = fa_registry_find(&fa_commands, argv[0]);
    return found ? found->run(argc, argv) : reject(argv[0]);
}

static int dispatch(int argc, char **argv)
{
    if (argc < 2) {
        print_overview(stderr);
        return FA_EXIT_USAGE;
    }
    if (strcmp(argv[1], "help") == 0 && argc > 2) {
        return run_command(2, (char *[]){argv[2], "--help", NULL});
    }
    if (strcmp(argv[1], "help") == 0 || fa_options_want_help(2, argv)) {
        print_overview(stdout);
        return FA_EXIT_DONE;
    }
    if (strcmp(argv[1], "--version") == 0) {
        puts("fedagg " FA_VERSION);
        return FA_EXIT_DONE;
    }
    return run_command(argc - 1, argv + 1);
}

int main(int argc, char **argv)
{
    int status = dispatch(argc, argv);
    /* A script must not take a lost receipt or half a document for success. */
    if ((fflush(stdout) != 0 || ferror(stdout)) && status == FA_EXIT_DONE) {
        fputs("fedagg: cannot write to standard output\n", stderr);
        return FA_EXIT_FAILED;
    }
    return status;
}
