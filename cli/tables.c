#include "cli/tables.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "cli/output.h"
#include "core/checked.h"
#include "core/clock.h"

enum {
    SHOWN_NAMES = 8,
    SHOWN_GROUPS = 3,
    WIDEST_CLIENT = 32, /* a longer name pushes its own row along */
};

fa_name fa_name_seconds(double seconds)
{
    return fa_name_duration((uint64_t)(fmin(fmax(seconds, 0), 1e9) * (double)FA_SECOND));
}

void fa_print_names(const char *const *names, size_t listed, uint64_t count)
{
    size_t shown = fa_min(listed, SHOWN_NAMES);
    for (size_t i = 0; i < shown; i++) {
        printf("%s%s", i > 0 ? ", " : "", fa_output_plain(names[i]).text);
    }
    if (count > shown) {
        printf(shown > 0 ? " and %" PRIu64 " more" : "%" PRIu64 " unnamed", count - shown);
    }
}

static void print_metrics(const fa_figure *metrics, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        printf("  %s=%.4g", fa_output_plain(metrics[i].name).text, metrics[i].value);
    }
}

static void print_dropouts(const fa_group_summary *group)
{
    if (group->dropouts > 0) {
        fputs("; dropped out: ", stdout);
        fa_print_names(group->dropped, group->dropped_listed, group->dropouts);
    }
}

void fa_print_group(const fa_group_summary *group)
{
    printf("group %" PRIu64, group->number);
    if (group->attempts > 1) {
        printf(", attempt %" PRIu64 ",", group->attempts);
    }
    if (strcmp(group->phase, "failed") == 0) {
        printf(" failed: %s", group->reason);
    } else if (strcmp(group->phase, "summed") == 0) {
        printf(" summed %" PRIu64 " of %" PRIu64 " sites", group->answered, group->sites);
    } else {
        printf(" is in the %s phase: %" PRIu64 " of %" PRIu64 " sites have answered",
               fa_output_plain(group->phase).text, group->answered, group->sites);
        if (group->threshold > 0) {
            printf(", and it needs %" PRIu64, group->threshold);
        }
    }
    print_dropouts(group);
}

/* Only those for which something went wrong. */
static void print_groups(const fa_round_summary *round)
{
    size_t troubled = 0;
    for (size_t i = 0; i < round->group_count; i++) {
        const fa_group_summary *group = round->groups[i];
        if ((*group->reason || group->dropouts > 0 || group->attempts > 1) && troubled++ < SHOWN_GROUPS) {
            fputs("  (", stdout);
            fa_print_group(group);
            putchar(')');
        }
    }
    if (troubled > SHOWN_GROUPS) {
        printf("  (and %zu more with dropouts or failures)", troubled - SHOWN_GROUPS);
    }
}

static void print_round(const fa_round_summary *round)
{
    printf("%5" PRIu64 "  %7" PRIu64 "  %10.10g  %9s  %10s", round->round, round->accepted, round->weight,
           fa_name_seconds(round->seconds).text, fa_name_bytes(round->payload_bytes).text);
    print_metrics(round->metrics, round->metric_count);
    if (round->abstained > 0) {
        printf("  (%" PRIu64 " abstained)", round->abstained);
    }
    if (round->left_out_count > 0) {
        printf("  (left out ");
        fa_print_names(round->left_out, round->left_out_listed, round->left_out_count);
        putchar(')');
    }
    if (round->truncated) {
        printf("  (truncation error %.2f%%)", 100 * round->truncation_error);
    }
    print_groups(round);
    if (round->rolled_back) {
        printf("  (rolled back to version %" PRIu64 ")", round->restored_version);
    }
    if (*round->upstream && strcmp(round->upstream, "counted") != 0) {
        printf("  (%s at the parent", fa_output_plain(round->upstream).text);
        if (round->discarded > 0) {
            printf(": %" PRIu64 " dropped", round->discarded);
        }
        putchar(')');
    }
    if (round->resent > 0) {
        printf("  (%" PRIu64 " lost with a replica, and asked for again)", round->resent);
    }
    if (round->closed_by_admin) {
        fputs("  (closed by an admin)", stdout);
    }
    if (round->timed_out) {
        printf("  (timed out%s", round->missing_count > 0 ? " without " : "");
        fa_print_names(round->missing, round->missing_listed, round->missing_count);
        putchar(')');
    }
    putchar('\n');
}

void fa_table_rounds(const fa_round_summary *const *rounds, size_t count)
{
    if (count > 0) {
        printf("\n%5s  %7s  %10s  %9s  %10s  %s\n", "Round", "Updates", "Weight", "Time", "Received",
               "Metrics");
    }
    for (size_t i = 0; i < count; i++) {
        print_round(rounds[i]);
    }
}

void fa_table_evaluations(const fa_evaluation_summary *const *evaluations, size_t count)
{
    if (count > 0) {
        printf("\n%7s  %7s  %10s  %s\n", "Version", "Clients", "Weight", "Evaluation");
    }
    for (size_t i = 0; i < count; i++) {
        const fa_evaluation_summary *evaluation = evaluations[i];
        printf("%7" PRIu64 "  %7" PRIu64 "  %10.10g", evaluation->version, evaluation->clients,
               evaluation->weight);
        print_metrics(evaluation->metrics, evaluation->metric_count);
        printf("%s%s\n", evaluation->best ? "  (best so far)" : "",
               evaluation->timed_out ? "  (timed out)" : "");
    }
}

void fa_table_clients(const fa_client_record *const *records, size_t count)
{
    size_t width = strlen("Client");
    for (size_t i = 0; i < count; i++) {
        width = fa_max(width, strnlen(records[i]->client, WIDEST_CLIENT));
    }
    if (count > 0) {
        printf("\n%7s  %-*s  %-9s  %10s  %10s  %s\n", "Version", (int)width, "Client", "Part", "Weight",
               "Sent", "Metrics");
    }
    for (size_t i = 0; i < count; i++) {
        const fa_client_record *record = records[i];
        printf("%7" PRIu64 "  %-*s  %-9s  %10.10g  %10s", record->version, (int)width,
               fa_output_plain(record->client).text, record->evaluated ? "evaluated" : "trained",
               record->weight, record->evaluated ? "" : fa_name_bytes(record->payload_bytes).text);
        print_metrics(record->metrics, record->metric_count);
        putchar('\n');
    }
}
