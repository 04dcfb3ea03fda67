#include "cli/csv.h"
#include "cli/output.h"
#include "cli/privacy.h"
#include "cli/remote.h"
#include "cli/tables.h"

typedef struct {
    fa_remote_settings remote;
    bool per_client, csv;
} history_settings;

static const fa_option options[] = {
    {"per-client", FA_OPTION_SWITCH, offsetof(history_settings, per_client),
     .help = "Add each client's weight and metrics."},
    {"csv", FA_OPTION_SWITCH, offsetof(history_settings, csv),
     .help = "Print one CSV table, with a column for each metric."},
};

static bool check_format(void *context, fa_error *err)
{
    const history_settings *settings = context;
    return !(settings->csv && settings->remote.json) ||
           fa_fail(err, FA_INVALID, "--csv and --json cannot be combined; choose one");
}

static const fa_syntax syntax = {
    .command = "history",
    .usage = "[options]",
    .about = "Show every published round and every concluded evaluation, with their metrics.",
    .examples = "  fedagg history --server host:7070\n"
                "  fedagg history --per-client --csv > history.csv\n"
                "  fedagg history --json | jq '.evaluations[].metrics.accuracy'\n",
    .groups = {{"The history", FA_REGISTRY("option", options)}, FA_REMOTE_GROUP(history_settings)},
    .finish = check_format,
};

static void print_tables(const fa_history *history, bool redacted)
{
    printf("%zu round%s published", history->round_count, history->round_count == 1 ? "" : "s");
    if (redacted) {
        putchar('\n');
        fa_table_clients(history->clients, history->client_count);
        return;
    }
    printf(", and %zu version%s evaluated\n", history->evaluation_count,
           history->evaluation_count == 1 ? "" : "s");
    fa_table_rounds(history->rounds, history->round_count);
    fa_table_evaluations(history->evaluations, history->evaluation_count);
    fa_table_clients(history->clients, history->client_count);
}

static bool show(fa_client *client, void *context, fa_error *err)
{
    const history_settings *settings = context;
    const fa_history *history = fa_client_history(client, settings->per_client, err);
    if (!history) {
        return false;
    }
    if (settings->remote.json) {
        return fa_output_json(fa_history_json(history, err));
    }
    const fa_status *status = fa_client_status(client, err);
    if (!status) {
        return false;
    }
    if (settings->csv && fa_status_is_redacted(status)) {
        return fa_fail(err, FA_UNAUTHENTICATED,
                       "the run is private, so the figures of --csv are for admins: add --token-file");
    }
    if (settings->csv) {
        return fa_csv_print_history(history, err);
    }
    print_tables(history, fa_status_is_redacted(status));
    if (status->others_hidden) {
        puts("\nThe other sites' names and records are hidden, as is any figure that is one other site's "
             "alone.");
    }
    return fa_print_privacy_history(status, history, err);
}

int fa_command_history(int argc, char **argv)
{
    return fa_remote_command(&syntax, argc, argv, &(history_settings){0}, show);
}
