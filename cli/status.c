#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "cli/commands.h"
#include "cli/output.h"
#include "cli/remote.h"
#include "core/clock.h"

enum {
    SHOWN_ROUNDS = 10,
    SHOWN_NAMES = 8
};

typedef struct {
    fa_remote_settings remote;
} status_settings;

static const fa_syntax syntax = {
    .command = "status",
    .usage = "[options]",
    .about = "Show the run: its newest version, how full the open round is and whom it awaits, and the last "
             "rounds with their clients' metrics.",
    .examples = "  fedagg status --server host:7070\n"
                "  fedagg status --json | jq .version\n"
                "  fedagg status --patience 1m     # wait for a server that is starting\n",
    .groups = {FA_REMOTE_GROUP(status_settings)},
};

/* The server's figure is held to what a duration can be. */
static fa_name name_seconds(double seconds)
{
    return fa_name_duration((uint64_t)(fmin(fmax(seconds, 0), 1e9) * (double)FA_SECOND));
}

static void print_names(const char *const *names, size_t listed, uint64_t count)
{
    size_t shown = fa_min(listed, SHOWN_NAMES);
    for (size_t i = 0; i < shown; i++) {
        printf("%s%s", i > 0 ? ", " : "", fa_output_plain(names[i]).text);
    }
    if (count > shown) {
        printf(" and %" PRIu64 " more", count - shown);
    }
}

static void print_open_round(const fa_status *status)
{
    printf("Round     %" PRIu64, status->version + 1);
    if (status->rounds > 0) {
        printf(" of %" PRIu64, status->rounds);
    }
    printf(", with %" PRIu64 " of %" PRIu64 " updates", status->accepted, status->clients_per_round);
    if (status->accepted > 0) {
        printf(" after %s", name_seconds(status->round_seconds).text);
    }
    putchar('\n');
    if (status->min_clients < status->clients_per_round) {
        printf("Quorum    %" PRIu64 ", from %s after the first update\n", status->min_clients,
               name_seconds(status->round_timeout_seconds).text);
    }
    if (status->awaited_count > 0) {
        fputs("Awaiting  ", stdout);
        print_names(status->awaited, status->awaited_listed, status->awaited_count);
        putchar('\n');
    }
}

static void print_past_round(const fa_round_summary *round)
{
    printf("%5" PRIu64 "  %7" PRIu64 "  %10.10g  %9s  %10s", round->round, round->accepted, round->weight,
           name_seconds(round->seconds).text, fa_name_bytes(round->payload_bytes).text);
    for (size_t i = 0; i < round->metric_count; i++) {
        printf("  %s=%.4g", fa_output_plain(round->metrics[i].name).text, round->metrics[i].value);
    }
    if (round->abstained > 0) {
        printf("  (%" PRIu64 " abstained)", round->abstained);
    }
    if (round->timed_out) {
        printf("  (timed out%s", round->missing_count > 0 ? " without " : "");
        print_names(round->missing, round->missing_listed, round->missing_count);
        putchar(')');
    }
    putchar('\n');
}

static void print_status(const fa_status *status)
{
    printf("Run       %s, %s\n", fa_output_plain(status->run_id).text, fa_output_plain(status->state).text);
    printf("Model     version %" PRIu64 ": %" PRIu64 " tensor%s, %s\n", status->version, status->tensors,
           status->tensors == 1 ? "" : "s", fa_name_bytes(status->model_bytes).text);
    if (strcmp(status->state, "finished") != 0) {
        print_open_round(status);
    }
    size_t count = status->history_count;
    if (count > 0) {
        printf("\n%5s  %7s  %10s  %9s  %10s  %s\n", "Round", "Updates", "Weight", "Time", "Received",
               "Metrics");
    }
    for (size_t i = count - fa_min(count, SHOWN_ROUNDS); i < count; i++) {
        print_past_round(status->history[i]);
    }
}

static bool show(fa_client *client, bool json, fa_error *err)
{
    const fa_status *status = fa_client_status(client, err);
    if (status && json) {
        return fa_output_json(fa_status_json(status, err));
    }
    if (status) {
        print_status(status);
    }
    return status != NULL;
}

int fa_command_status(int argc, char **argv)
{
    status_settings settings = {0};
    int status;
    if (!fa_command_parse(&syntax, argc, argv, &settings, &status)) {
        return status;
    }
    fa_error err;
    fa_remote remote;
    bool ok = fa_remote_open(&remote, &settings.remote, NULL, &err) &&
              show(remote.client, settings.remote.json, &err);
    fa_remote_close(&remote);
    return ok ? FA_EXIT_DONE : fa_command_fail(&err);
}
