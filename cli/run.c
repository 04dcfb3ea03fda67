/* `fedagg run`, and its actions but for `start`. */
#include <inttypes.h>
#include <string.h>

#include "cli/output.h"
#include "cli/remote.h"
#include "clients/c/client.h"
#include "rpc/aggregator.h"

typedef struct {
    fa_remote_settings remote;
    const char *name;
    const fa_method *method;
    void (*print)(const void *answer);
} run_settings;

static bool perform(fa_client *client, void *context, fa_error *err)
{
    const run_settings *settings = context;
    Fedagg__V1__RunListRequest all = FEDAGG__V1__RUN_LIST_REQUEST__INIT;
    Fedagg__V1__RunRequest one = FEDAGG__V1__RUN_REQUEST__INIT;
    one.name = (char *)settings->name;
    const ProtobufCMessage *request = settings->method == &fa_method_list_runs ? &all.base : &one.base;
    const ProtobufCMessage *answer = fa_client_ask(client, settings->method, request, err);
    if (answer && !settings->remote.json) {
        settings->print(answer);
        return true;
    }
    return answer && fa_output_message(answer, err);
}

/* ---- list */

static void print_row(const Fedagg__V1__RunSummary *run, int width)
{
    printf("%c %-*s  %-8s  ", run->served ? '*' : ' ', width, fa_output_plain(run->name).text,
           fa_output_plain(run->state).text);
    if (run->has_model) {
        printf("%7" PRIu64, run->version);
    } else {
        printf("%7s", "-");
    }
    printf("  %s\n", fa_output_plain(run->run_id).text);
    if (*run->failure) {
        fa_error failure; /* whose message is scrubbed */
        fa_error_set(&failure, FA_INVALID, "%s", run->failure);
        printf("    %s\n", failure.message);
    }
}

static void print_list(const void *answer)
{
    const Fedagg__V1__RunList *list = answer;
    if (list->n_runs == 0) {
        puts("There are no runs. `fedagg run start NAME` begins one.");
        return;
    }
    size_t width = strlen("Name");
    for (size_t i = 0; i < list->n_runs; i++) {
        width = fa_max(width, strlen(fa_output_plain(list->runs[i]->name).text));
    }
    printf("  %-*s  State     Version  Id\n", (int)width, "Name");
    for (size_t i = 0; i < list->n_runs; i++) {
        print_row(list->runs[i], (int)width);
    }
}

static int list_runs(int argc, char **argv)
{
    static const fa_syntax syntax = {
        .command = "run list",
        .usage = "[options]",
        .about = "List the daemon's runs, oldest first. A star marks the run that is being served.",
        .examples = "  fedagg run list --json | jq -r '.runs[].name'\n",
        .groups = {FA_REMOTE_GROUP(run_settings)},
    };
    run_settings settings = {.name = "", .method = &fa_method_list_runs, .print = print_list};
    return fa_remote_command(&syntax, argc, argv, &settings, perform);
}

/* ---- stop and delete */

static void print_stopped(const void *answer)
{
    const Fedagg__V1__RunResponse *response = answer;
    const Fedagg__V1__RunSummary *run = response->run;
    if (!run) {
        return;
    }
    printf(response->repeated ? "Run %s had ended already" : "Stopped run %s",
           fa_output_plain(run->name).text);
    if (run->has_model) {
        printf(", with version %" PRIu64, run->version);
    }
    putchar('\n');
}

static const fa_option stop_options[] = {
    {"run", FA_OPTION_TEXT, offsetof(run_settings, name), "NAME", .implied = "whichever is under way",
     .help = "Stop the active run only if it has this name."},
};

static int stop_run(int argc, char **argv)
{
    static const fa_syntax syntax = {
        .command = "run stop",
        .usage = "[options]",
        .about = "End the run permanently at its current version. The open round's updates are discarded. "
                 "Clients are told that the run has finished, and the daemon continues to serve its model.",
        .examples = "  fedagg run stop --run baseline\n",
        .groups = {{"The run", FA_REGISTRY("option", stop_options)}, FA_REMOTE_GROUP(run_settings)},
    };
    run_settings settings = {.name = "", .method = &fa_method_stop_run, .print = print_stopped};
    return fa_remote_command(&syntax, argc, argv, &settings, perform);
}

static void print_deleted(const void *answer)
{
    const Fedagg__V1__RunSummary *run = ((const Fedagg__V1__RunResponse *)answer)->run;
    printf("Deleted run %s\n", fa_output_plain(run ? run->name : "").text);
}

static int delete_run(int argc, char **argv)
{
    static const fa_syntax syntax = {
        .command = "run delete",
        .usage = "NAME [options]",
        .about = "Remove a run that has ended from the server's disk, with all its models and its history.",
        .examples = "  fedagg run delete baseline\n",
        .operand = "NAME",
        .operand_field = offsetof(run_settings, name),
        .groups = {FA_REMOTE_GROUP(run_settings)},
    };
    run_settings settings = {.name = "", .method = &fa_method_delete_run, .print = print_deleted};
    return fa_remote_command(&syntax, argc, argv, &settings, perform);
}

/* ---- The command */

static const fa_command actions[] = {
    {"start", fa_command_run_start, "Begin the next run"},
    {"list", list_runs, "List the runs"},
    {"stop", stop_run, "End the active run"},
    {"delete", delete_run, "Delete the files of a run that has ended"},
};

static void print_overview(FILE *out)
{
    fputs("Usage: fedagg run ACTION [options]\n\nRun one experiment after another in the same "
          "daemon.\n\nActions:\n",
          out);
    for (size_t i = 0; i < FA_COUNT(actions); i++) {
        fprintf(out, "  %-7s %s\n", actions[i].name, actions[i].summary);
    }
    fputs("\nExamples:\n"
          "  fedagg run stop\n"
          "  fedagg run start second --model init.safetensors --rounds 20\n"
          "\n`fedagg run ACTION --help` lists an action's options.\n",
          out);
}

int fa_command_run(int argc, char **argv)
{
    if (argc < 2 || fa_options_want_help(2, argv)) {
        print_overview(argc < 2 ? stderr : stdout);
        return argc < 2 ? FA_EXIT_USAGE : FA_EXIT_DONE;
    }
    fa_error err;
    const fa_command *found =
        fa_registry_require(&(fa_registry)FA_REGISTRY("action", actions), argv[1], &err);
    if (!found) {
        fprintf(stderr, "fedagg run: %s\nTry 'fedagg run --help'.\n", err.message);
        return FA_EXIT_USAGE;
    }
    return found->run(argc - 1, argv + 1);
}
