/* The lines that the log has for a run's start, its rounds and its evaluations. Once the threads have
 * started, the caller holds the run's lock. */
#include <inttypes.h>
#include <string.h>

#include "core/checked.h"
#include "core/clock.h"
#include "core/names.h"
#include "core/text.h"
#include "server/aggregate/privacy/options.h"
#include "server/run/internal.h"

enum {
    LOGGED_METRICS = 6,
    LOGGED_FROZEN = 10,
};

typedef struct {
    char text[4000];
} line;

/* A line's figures, for the JSON log. */
typedef struct {
    fa_log_field all[16 + FA_MAX_METRICS];
    size_t count;
} figures;

static void add(figures *to, fa_log_field field)
{
    if (to->count < FA_COUNT(to->all)) {
        to->all[to->count++] = field;
    }
}

static const char *closed_by(const Fedagg__V1__RoundSummary *summary)
{
    if (summary->rollback_case != FEDAGG__V1__ROUND_SUMMARY__ROLLBACK__NOT_SET) {
        return "rollback";
    }
    return summary->closed_by_admin ? "admin" : summary->timed_out ? "timeout" : "size";
}

static figures round_figures(const Fedagg__V1__RoundSummary *summary, const fa_run *run)
{
    figures out = {0};
    add(&out, (fa_log_field){"event", .text = "round"});
    add(&out, (fa_log_field){"run", .text = run->slot->state.run_id.text});
    add(&out, (fa_log_field){"round", (double)summary->round});
    add(&out, (fa_log_field){"closed_by", .text = closed_by(summary)});
    add(&out, (fa_log_field){"accepted", (double)summary->accepted});
    add(&out, (fa_log_field){"abstained", (double)summary->abstained});
    add(&out, (fa_log_field){"missing", (double)summary->missing_count});
    add(&out, (fa_log_field){"left_out", (double)summary->left_out_count});
    add(&out, (fa_log_field){"clipped", (double)summary->clipped});
    add(&out, (fa_log_field){"weight", summary->weight});
    add(&out, (fa_log_field){"bytes", (double)summary->payload_bytes});
    add(&out, (fa_log_field){"seconds", summary->seconds});
    if (run->options.aggregate.mode == FA_MODE_ASYNC) {
        add(&out, (fa_log_field){"mean_staleness", summary->mean_staleness});
    }
    if (summary->truncation_case != FEDAGG__V1__ROUND_SUMMARY__TRUNCATION__NOT_SET) {
        add(&out, (fa_log_field){"truncation_error", summary->truncation_error});
    }
    if (fa_is_private(&run->options.aggregate.privacy)) {
        add(&out, (fa_log_field){"epsilon", summary->epsilon});
    }
    for (size_t i = 0; i < summary->n_metrics; i++) {
        add(&out, (fa_log_field){summary->metrics[i]->key, summary->metrics[i]->value, .group = "metrics"});
    }
    return out;
}

static void append_names(line *out, const char *label, const char *const *names, size_t listed,
                         uint64_t count)
{
    for (size_t i = 0; i < listed; i++) {
        FA_APPEND(out->text, "%s%s", i == 0 ? label : ", ", names[i]);
    }
    if (count > listed) {
        FA_APPEND(out->text, " and %" PRIu64 " more", count - listed);
    }
}

void fa_run_log_overdue(const fa_round *round)
{
    const char *names[FA_LISTED_MISSING];
    size_t listed = fa_participants_list_awaited(&round->participants, names, FA_COUNT(names));
    line out = {0};
    FA_APPEND(out.text,
              "round %" PRIu64 " is past its timeout with %" PRIu64 " of the %" PRIu64
              " updates it needs, and stays open",
              round->version + 1, round->tally.accepted, round->rules.min_clients);
    append_names(&out, "; awaiting ", names, listed, round->participants.awaited_count);
    fa_log(FA_LOG_WARNING, "%s", out.text);
}

static void report_rollback(const Fedagg__V1__RoundSummary *summary, const fa_run *run)
{
    figures fields = round_figures(summary, run);
    fa_log_fields(FA_LOG_INFO, fields.all, fields.count,
                  "published version %" PRIu64 " with the values of version %" PRIu64 "; %" PRIu64
                  " discarded",
                  summary->round, summary->restored_version, summary->discarded);
}

static void log_privacy(const fa_run *run)
{
    Fedagg__V1__Privacy spent;
    if (fa_account_describe(&run->account, run->options.aggregate.clip_norm, &spent)) {
        fa_log(
            FA_LOG_INFO,
            "privacy: epsilon %.4g of %g is spent, at delta %g; the budget covers %" PRIu64 " more round%s",
            spent.epsilon, spent.budget, spent.delta, spent.rounds_left, spent.rounds_left == 1 ? "" : "s");
    }
}

/* Nothing at a start shows that there are more clients than a round takes. */
static void warn_of_population(const fa_run *run)
{
    uint64_t population = fa_population_of(&run->options.aggregate);
    if (run->combiner.rule->has_controls && run->round.participants.by_name.count > population) {
        fa_log_limited(FA_LOG_WARNING,
                       "%zu clients take part, but scaffold's control variate is scaled for %" PRIu64
                       "; restart with --population, the number of all clients",
                       run->round.participants.by_name.count, population);
    }
}

void fa_report_version(const Fedagg__V1__RoundSummary *summary, const fa_run *run)
{
    if (summary->rollback_case != FEDAGG__V1__ROUND_SUMMARY__ROLLBACK__NOT_SET) {
        report_rollback(summary, run);
        return;
    }
    warn_of_population(run);
    const fa_round_rules *rules = &run->round.rules;
    line out = {0};
    FA_APPEND(out.text,
              "published version %" PRIu64 ": %" PRIu64 " of %" PRIu64 " updates, weight %g, %s; open for %s",
              summary->round, summary->accepted, rules->clients_per_round, summary->weight,
              fa_name_bytes(summary->payload_bytes).text,
              fa_name_duration((uint64_t)(summary->seconds * (double)FA_SECOND)).text);
    if (summary->relays > 0) {
        FA_APPEND(out.text, ", %" PRIu64 " relayed", summary->relayed);
    }
    if (summary->clipped > 0) {
        FA_APPEND(out.text, ", %" PRIu64 " clipped", summary->clipped);
    }
    if (summary->truncation_case != FEDAGG__V1__ROUND_SUMMARY__TRUNCATION__NOT_SET) {
        FA_APPEND(out.text, ", truncation error %.2f%%", 100 * summary->truncation_error);
    }
    for (size_t i = 0; i < fa_min(summary->n_metrics, LOGGED_METRICS); i++) {
        FA_APPEND(out.text, ", %s %.4g", summary->metrics[i]->key, summary->metrics[i]->value);
    }
    append_names(&out, "; left out ", (const char *const *)summary->left_out, summary->n_left_out,
                 summary->left_out_count);
    if (summary->max_staleness > 0) {
        FA_APPEND(out.text, "; staleness %.3g on average, %" PRIu64 " at most", summary->mean_staleness,
                  summary->max_staleness);
    }
    if (summary->timed_out) {
        FA_APPEND(out.text, "; the round timed out");
        append_names(&out, ", missing ", (const char *const *)summary->missing, summary->n_missing,
                     summary->missing_count);
    }
    bool unchanged = summary->weight == 0 && !fa_is_private(&run->options.aggregate.privacy);
    if (unchanged) {
        FA_APPEND(out.text, "; the model is unchanged, since %s",
                  summary->n_groups > 0 ? "no group has a sum" : "every client abstained with weight 0");
    }
    figures fields = round_figures(summary, run);
    fa_log_fields(summary->timed_out || unchanged ? FA_LOG_WARNING : FA_LOG_INFO, fields.all, fields.count,
                  "%s", out.text);
    log_privacy(run);
    if (summary->round == rules->rounds) {
        fa_log(FA_LOG_INFO, "the run has finished");
    }
}

void fa_run_log_evaluated(const Fedagg__V1__EvaluationSummary *summary, const fa_goal *goal)
{
    line out = {0};
    FA_APPEND(out.text, "evaluated version %" PRIu64 ": %" PRIu64 " clients", summary->version,
              summary->clients);
    figures fields = {0};
    add(&fields, (fa_log_field){"event", .text = "evaluation"});
    add(&fields, (fa_log_field){"version", (double)summary->version});
    add(&fields, (fa_log_field){"clients", (double)summary->clients});
    bool lacks_score = *goal->metric;
    for (size_t i = 0; i < summary->n_metrics; i++) {
        const char *name = summary->metrics[i]->key;
        lacks_score &= strcmp(name, goal->metric) != 0;
        add(&fields, (fa_log_field){name, summary->metrics[i]->value, .group = "metrics"});
        if (i < LOGGED_METRICS) {
            FA_APPEND(out.text, ", %s %.4g", name, summary->metrics[i]->value);
        }
    }
    FA_APPEND(out.text, "%s%s", summary->best ? "; the best so far" : "",
              summary->timed_out ? "; it timed out" : "");
    if (lacks_score) {
        FA_APPEND(out.text, "; nobody reported '%s', which --keep-best names", goal->metric);
    }
    fa_log_fields(summary->timed_out || lacks_score ? FA_LOG_WARNING : FA_LOG_INFO, fields.all, fields.count,
                  "%s", out.text);
}

static void log_frozen(const fa_schema *schema)
{
    const char *names[LOGGED_FROZEN];
    uint64_t count = 0;
    for (size_t i = 0; i < schema->count; i++) {
        if (schema->entries[i].non_finite && count++ < LOGGED_FROZEN) {
            names[count - 1] = schema->entries[i].tensor->name;
        }
    }
    if (count > 0) {
        line out = {0};
        append_names(&out, "frozen for holding values that are not finite: ", names,
                     fa_min(count, LOGGED_FROZEN), count);
        fa_log(FA_LOG_WARNING, "%s", out.text);
    }
}

void fa_run_log_start(const fa_run *run)
{
    const fa_round *round = &run->round;
    line out = {0};
    FA_APPEND(out.text, "run %s is at version %" PRIu64 " (%zu tensors, %s)", run->slot->state.run_id.text,
              round->version, run->schema->count, fa_name_bytes(run->schema->bytes).text);
    if (run->slot->is_stopped) {
        FA_APPEND(out.text, ", and has been stopped");
    } else if (round->state == FA_ROUND_FINISHED && run->schedule.task_source) {
        FA_APPEND(out.text, ", and has finished");
    } else if (round->state == FA_ROUND_FINISHED) {
        FA_APPEND(out.text, ", and has finished; raise %s to go on",
                  fa_account_rounds_left(&run->account) == 0 ? "--dp-epsilon" : "--rounds");
    } else if (fa_admission_awaits_release(run)) {
        FA_APPEND(out.text, "; round %" PRIu64 " is held until %s", round->version + 1,
                  fa_admission_awaited(run));
    } else {
        FA_APPEND(out.text, "; round %" PRIu64 " is open, with %" PRIu64 " of %" PRIu64 " updates",
                  round->version + 1, round->tally.accepted, round->rules.clients_per_round);
        FA_APPEND(out.text, "%s",
                  round->rules.rounds == 0 ? "; it has no end, since there is no --rounds" : "");
    }
    fa_log(FA_LOG_INFO, "%s", out.text);
    log_privacy(run);
    log_frozen(run->schema);
}

void fa_run_log_abandoned(const fa_cohort *cohort, uint64_t before)
{
    uint64_t abandoned = fa_cohort_count(cohort).abandoned - before;
    if (abandoned > 0) {
        fa_log_limited(FA_LOG_INFO,
                       "round %" PRIu64 ": %" PRIu64 " of its places brought no update within %s",
                       cohort->round, abandoned, fa_name_duration(cohort->rules.abandon_after).text);
    }
}
