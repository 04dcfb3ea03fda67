#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "cli/output.h"
#include "cli/privacy.h"
#include "cli/remote.h"
#include "cli/tables.h"
#include "core/clock.h"
#include "core/digest.h"

#define CLEAR_SCREEN "\x1b[H\x1b[J"

enum {
    SHOWN_ROWS = 10
};

typedef struct {
    fa_remote_settings remote;
    bool watch;
    uint64_t interval;
} status_settings;

// clang-format off
static const fa_option watch_options[] = {
    {"watch", FA_OPTION_SWITCH, offsetof(status_settings, watch),
     .help = "Follow the run until it finishes. On a terminal, redraw the status; otherwise, print each "
             "change."},
    {"interval", FA_OPTION_DURATION, offsetof(status_settings, interval),
     .fallback = "1s", .min = 10 * FA_MILLISECOND, .max = 3600 * FA_SECOND,
     .help = "How often --watch polls the daemon."},
};
// clang-format on

static const fa_syntax syntax = {
    .command = "status",
    .usage = "[options]",
    .about = "Show the run's newest version, the progress of the open round and the clients that it is "
             "waiting for, and the latest rounds and evaluations with their metrics.",
    .examples = "  fedagg status --server host:7070\n"
                "  fedagg status --watch\n"
                "  fedagg status --json | jq .version\n"
                "  fedagg status --patience 1m     # wait for a server that is starting\n",
    .groups = {FA_REMOTE_GROUP(status_settings), {"Watching", FA_REGISTRY("option", watch_options)}},
};

static void print_groups(const fa_status *status)
{
    if (status->ready_sites > 0) {
        printf("Ready     %" PRIu64 " site%s for a group\n", status->ready_sites,
               status->ready_sites == 1 ? " waits" : "s wait");
    }
    for (size_t i = 0; i < status->group_count; i++) {
        printf("%-10s", i == 0 ? "Secure" : "");
        fa_print_group(status->groups[i]);
        putchar('\n');
    }
}

static void print_open_round(const fa_status *status)
{
    printf("Round     %" PRIu64, status->version + 1);
    if (status->rounds > 0) {
        printf(" of %" PRIu64, status->rounds);
    }
    printf(", with %" PRIu64 " of %" PRIu64 " updates", status->accepted, status->clients_per_round);
    if (status->accepted > 0 && !fa_status_is_redacted(status)) {
        printf(" after %s", fa_name_seconds(status->round_seconds).text);
    }
    putchar('\n');
    if (status->min_clients < status->clients_per_round) {
        printf("Quorum    %" PRIu64 ", from %s after the first %s\n", status->min_clients,
               fa_name_seconds(status->round_timeout_seconds).text,
               status->is_secure ? "site is ready" : "update");
    }
    if (status->selected > 0) {
        printf("Cohort    %" PRIu64 " selected: %" PRIu64 " accepted, %" PRIu64 " refused, %" PRIu64
               " abandoned, %" PRIu64 " still out\n",
               status->selected, status->accepted, status->refused, status->abandoned, status->outstanding);
    }
    print_groups(status);
    if (status->awaited_count > 0) {
        fputs("Awaiting  ", stdout);
        fa_print_names(status->awaited, status->awaited_listed, status->awaited_count);
        putchar('\n');
    }
}

static void print_evaluation(const fa_status *status)
{
    for (size_t i = 0; i < fa_min(status->evaluating_count, SHOWN_ROWS); i++) {
        printf("Pending   the evaluation of version %" PRIu64 "\n", status->evaluating[i]);
    }
    if (status->has_best_version) {
        printf("Best      version %" PRIu64 "\n", status->best_version);
    }
    if (status->stopped_early) {
        printf("Stopped   early, with round %" PRIu64 " the last, since the metric stalled\n",
               status->rounds);
    }
}

static void print_parent(const fa_status *status)
{
    if (*status->parent) {
        printf("Relay     '%s' to %s, %s\n", fa_output_plain(status->name_at_parent).text,
               fa_output_plain(status->parent).text, fa_output_plain(status->parent_state).text);
    }
    if (*status->parent_trouble) {
        printf("Trouble   %s\n", status->parent_trouble);
    }
}

static void print_cluster(const fa_status *status)
{
    for (size_t i = 0; i < status->replica_count; i++) {
        const fa_replica_status *replica = status->replicas[i];
        printf("%-10s%s, with %" PRIu64 " update%s%s%s%s%s\n", i == 0 ? "Replicas" : "",
               fa_output_plain(replica->address).text, replica->updates, replica->updates == 1 ? "" : "s",
               replica->leader ? ": the leader" : "", replica->away ? ": away" : "",
               replica->draining ? " (draining)" : "", replica->answering ? " (this one)" : "");
    }
    if (*status->cluster_trouble) {
        printf("Trouble   %s\n", status->cluster_trouble);
    }
}

/* As the options would be typed, without those that are off. */
static void print_settings(const fa_status *status)
{
    static const char *const defaults[][2] = {{"clip-norm", "0"},    {"max-weight", "0"},
                                              {"optimizer", "none"}, {"mode", "sync"},
                                              {"dp-noise", "0"},     {"evaluate-every", "1"}};
    if (status->setting_count == 0) {
        return;
    }
    fputs("Settings ", stdout);
    for (const fa_setting *term = status->settings; term < status->settings + status->setting_count; term++) {
        bool is_off = strcmp(term->text, "false") == 0;
        for (size_t i = 0; i < FA_COUNT(defaults); i++) {
            is_off |= strcmp(term->name, defaults[i][0]) == 0 && strcmp(term->text, defaults[i][1]) == 0;
        }
        if (!is_off) {
            bool is_switch = strcmp(term->text, "true") == 0;
            printf(" --%s%s%s", term->name, is_switch ? "" : " ", is_switch ? "" : term->text);
        }
    }
    putchar('\n');
}

static void print_status(const fa_status *status)
{
    if (strcmp(status->state, "empty") == 0) {
        puts("Run       not begun: the daemon is empty");
        puts("Model     none yet: the first client to call init() supplies it");
        print_settings(status);
        print_parent(status);
        print_cluster(status);
        return;
    }
    printf("Run       %s, %s\n", fa_output_plain(status->run_id).text, fa_output_plain(status->state).text);
    printf("Model     version %" PRIu64 ": %" PRIu64 " tensor%s, %s\n", status->version, status->tensors,
           status->tensors == 1 ? "" : "s", fa_name_bytes(status->model_bytes).text);
    print_settings(status);
    print_parent(status);
    if (strcmp(status->state, "finished") != 0) {
        print_open_round(status);
    }
    if (status->blocked_count > 0) {
        fputs("Blocked   ", stdout);
        fa_print_names(status->blocked, status->blocked_listed, status->blocked_count);
        putchar('\n');
    }
    if (status->others_hidden) {
        puts("Hidden    the other sites' names, and any figure that is one other site's alone");
    }
    print_cluster(status);
    print_evaluation(status);
    fa_print_privacy_status(status);
    if (fa_status_is_redacted(status)) {
        return;
    }
    size_t rounds = fa_min(status->history_count, SHOWN_ROWS);
    fa_table_rounds(status->history + status->history_count - rounds, rounds);
    size_t evaluations = fa_min(status->evaluation_count, SHOWN_ROWS);
    fa_table_evaluations(status->evaluations + status->evaluation_count - evaluations, evaluations);
}

static bool show(const fa_status *status, bool json, fa_error *err)
{
    if (json) {
        return fa_output_json(fa_status_json(status, err));
    }
    print_status(status);
    return true;
}

static uint64_t gist_of_groups(const fa_status *status)
{
    uint64_t gist = status->ready_sites;
    for (size_t i = 0; i < status->group_count; i++) {
        const fa_group_summary *group = status->groups[i];
        fa_name state = fa_name_of("%" PRIu64 " %.20s %" PRIu64 " %" PRIu64 " %" PRIu64, gist, group->phase,
                                   group->attempts, group->answered, group->dropouts);
        memcpy(&gist, fa_digest_of(state.text, strlen(state.text)).bytes, sizeof gist);
    }
    return gist;
}

/* Whatever changes, apart from the passing of time. */
static fa_name gist_of(const fa_status *status)
{
    size_t evaluations = status->evaluation_count;
    uint64_t evaluated = evaluations > 0 ? status->evaluations[evaluations - 1]->version + 1 : 0;
    const uint64_t figures[] = {status->version,          status->rounds,
                                status->accepted,         status->clients_per_round,
                                status->min_clients,      status->awaited_count,
                                status->selected,         status->outstanding,
                                status->replica_count,    *status->cluster_trouble != 0,
                                status->evaluating_count, evaluated,
                                gist_of_groups(status)};
    return fa_name_of("%.40s %.40s %s %.40s", status->run_id, status->state,
                      fa_digest_hex(fa_digest_of(figures, sizeof figures)).text, status->parent_trouble);
}

static bool watch(fa_client *client, const status_settings *settings, fa_error *err)
{
    bool json = settings->remote.json;
    bool redraws = !json && fa_can_redraw(STDOUT_FILENO);
    struct timespec interval = fa_timespec(settings->interval);
    fa_name shown = {""};
    for (const fa_status *status; (status = fa_client_status(client, err)); nanosleep(&interval, NULL)) {
        fa_name gist = gist_of(status);
        if (redraws || strcmp(gist.text, shown.text) != 0) {
            fputs(redraws ? CLEAR_SCREEN : *shown.text && !json ? "\n" : "", stdout);
            if (!show(status, json, err) ||
                (fflush(stdout) != 0 && !fa_fail_errno(err, "cannot write to standard output"))) {
                return false;
            }
            shown = gist;
        }
        if (strcmp(status->state, "finished") == 0 && status->evaluating_count == 0) {
            return true;
        }
    }
    return false;
}

static bool show_or_watch(fa_client *client, void *context, fa_error *err)
{
    const status_settings *settings = context;
    if (settings->watch) {
        return watch(client, settings, err);
    }
    const fa_status *status = fa_client_status(client, err);
    return status && show(status, settings->remote.json, err);
}

int fa_command_status(int argc, char **argv)
{
    return fa_remote_command(&syntax, argc, argv, &(status_settings){0}, show_or_watch);
}
