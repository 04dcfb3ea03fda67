#include "server/run/secure/describe.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "core/checked.h"
#include "core/log.h"
#include "core/text.h"

enum {
    LISTED_IN_GROUP = 20,
    LISTED_IN_ROUND = 100, /* so that the status fits in a message, however many groups there are */
};

typedef struct {
    Fedagg__V1__GroupSummary summary;
    char reason[FA_GROUP_REASON];
    char *dropped[LISTED_IN_GROUP];
    char names[][FA_MAX_CLIENT_NAME + 1];
} row;

static uint64_t count_answers(const fa_group *group)
{
    if (group->phase == FA_GROUP_FAILED) {
        return 0;
    }
    fa_group_phase phase = group->phase == FA_GROUP_SUMMING ? FA_GROUP_UNMASK : group->phase;
    return fa_group_answers(group, phase == FA_GROUP_SUMMED ? FA_GROUP_UPLOAD : phase, NULL);
}

static Fedagg__V1__GroupSummary *summarize(const fa_group *group, size_t most_names)
{
    const char *names[LISTED_IN_GROUP];
    size_t dropouts = fa_group_dropouts(group, names, FA_COUNT(names));
    size_t listed = fa_min(dropouts, fa_min(most_names, FA_COUNT(names)));
    row *made = malloc(sizeof *made + listed * sizeof *made->names);
    if (!made) {
        return NULL;
    }
    Fedagg__V1__GroupSummary *summary = &made->summary;
    fedagg__v1__group_summary__init(summary);
    summary->number = group->number;
    summary->phase = (char *)fa_group_phase_name(group->phase);
    summary->attempts = group->attempts;
    summary->sites = group->member_count;
    summary->threshold = group->threshold;
    summary->answered = count_answers(group);
    summary->dropouts = dropouts;
    summary->reason = memcpy(made->reason, group->reason, sizeof made->reason);
    summary->dropped = made->dropped;
    summary->n_dropped = listed;
    for (size_t i = 0; i < listed; i++) {
        made->dropped[i] = memcpy(made->names[i], names[i], strlen(names[i]) + 1);
    }
    return summary;
}

void fa_group_summaries_make(fa_group_summaries *summaries, const fa_groups *groups)
{
    fa_group_summaries_clear(summaries);
    summaries->rows = calloc(groups->group_count + 1, sizeof *summaries->rows);
    for (size_t names = LISTED_IN_ROUND; summaries->rows && summaries->count < groups->group_count;) {
        Fedagg__V1__GroupSummary *summary = summarize(groups->groups[summaries->count], names);
        if (!summary) {
            fa_group_summaries_clear(summaries);
            return;
        }
        names -= summary->n_dropped;
        summaries->rows[summaries->count++] = summary;
    }
}

void fa_group_summaries_clear(fa_group_summaries *summaries)
{
    for (size_t i = 0; i < summaries->count; i++) {
        free(summaries->rows[i]);
    }
    free(summaries->rows);
    *summaries = (fa_group_summaries){0};
}

/* ---- The log */

typedef struct {
    char text[LISTED_IN_GROUP * (FA_MAX_CLIENT_NAME + 2) + 2 * FA_GROUP_REASON];
} line;

static void append_dropouts(line *out, const fa_group *group)
{
    const char *names[LISTED_IN_GROUP];
    size_t count = fa_group_dropouts(group, names, FA_COUNT(names));
    for (size_t i = 0; i < fa_min(count, FA_COUNT(names)); i++) {
        FA_APPEND(out->text, "%s%s", i == 0 ? "; dropped out: " : ", ", names[i]);
    }
    if (count > FA_COUNT(names)) {
        FA_APPEND(out->text, " and %zu more", count - FA_COUNT(names));
    }
}

void fa_log_group(uint64_t round, const fa_group *group)
{
    line out = {0};
    if (group->phase == FA_GROUP_FAILED) {
        FA_APPEND(out.text, "%s: %s", group->may_retry ? "must start again" : "has failed", group->reason);
    } else if (group->phase == FA_GROUP_SUMMED) {
        FA_APPEND(out.text, "has the sum of %" PRIu64 " of its %zu sites", count_answers(group),
                  group->member_count);
    } else if (group->phase == FA_GROUP_ADVERTISE) {
        FA_APPEND(out.text, "has formed, with %zu sites", group->member_count);
    } else if (group->phase == FA_GROUP_SUMMING) {
        FA_APPEND(out.text, "has the shares that remove its masks");
    } else {
        FA_APPEND(out.text, "is in the %s phase", fa_group_phase_name(group->phase));
    }
    append_dropouts(&out, group);
    size_t dropouts = fa_group_dropouts(group, NULL, 0);
    const fa_log_field fields[] = {
        {"event", .text = "group"},
        {"round", (double)round},
        {"group", (double)group->number},
        {"phase", .text = fa_group_phase_name(group->phase)},
        {"attempts", (double)group->attempts},
        {"sites", (double)group->member_count},
        {"dropouts", (double)dropouts},
    };
    fa_log_level level = !fa_group_has_ended(group)                        ? FA_LOG_DEBUG
                         : group->phase == FA_GROUP_FAILED || dropouts > 0 ? FA_LOG_WARNING
                                                                           : FA_LOG_INFO;
    fa_log_fields(level, fields, FA_COUNT(fields), "round %" PRIu64 ": group %" PRIu64 " %s", round,
                  group->number, out.text);
}

void fa_log_groups_overdue(uint64_t round, const fa_groups *groups)
{
    fa_log(FA_LOG_WARNING,
           "round %" PRIu64 " is past its timeout with %zu of the %" PRIu64
           " ready sites it needs, and stays open",
           round, groups->sites.count, fa_max(groups->rules.min_clients, FA_GROUP_MIN));
}
