#include "server/round/evaluation/evaluations.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/checked.h"

/* Anyone can say that it evaluates, under any name. */
enum {
    SPARE_EVALUATORS = 1 << 18
};

struct fa_evaluator {
    uint64_t next;     /* it is awaited for this version and later ones */
    uint64_t reported; /* one past the last version that it reported on */
    LIST_ENTRY(fa_evaluator) link, among_unannounced;
    bool is_unannounced;
    char name[];
};

void fa_evaluations_init(fa_evaluations *evaluations, const fa_evaluations_rules *rules)
{
    memset(evaluations, 0, sizeof *evaluations);
    evaluations->rules = *rules;
}

void fa_evaluations_clear(fa_evaluations *evaluations)
{
    for (fa_evaluator *evaluator = LIST_FIRST(&evaluations->evaluators), *next; evaluator; evaluator = next) {
        next = LIST_NEXT(evaluator, link);
        free(evaluator);
    }
    LIST_INIT(&evaluations->evaluators);
    LIST_INIT(&evaluations->unannounced);
    fa_map_clear(&evaluations->by_name);
    for (size_t i = 0; i < evaluations->open_count; i++) {
        fa_tally_clear(&evaluations->open[i].tally);
    }
}

static void start_clock(const fa_evaluations *evaluations, fa_evaluation *evaluation, uint64_t now)
{
    if (evaluation->deadline == 0) {
        evaluation->deadline = now + evaluations->rules.timeout;
    }
}

static void await_one(const fa_evaluations *evaluations, fa_evaluation *evaluation,
                      const fa_evaluator *evaluator, uint64_t now)
{
    if (evaluator->next <= evaluation->version) {
        evaluation->awaited++;
        start_clock(evaluations, evaluation, now);
    }
}

/* Where that version's evaluation is, or would go. */
static size_t place_of(const fa_evaluations *evaluations, uint64_t version)
{
    size_t place = 0;
    while (place < evaluations->open_count && evaluations->open[place].version < version) {
        place++;
    }
    return place;
}

static bool is_open(const fa_evaluations *evaluations, uint64_t version)
{
    size_t place = place_of(evaluations, version);
    return place < evaluations->open_count && evaluations->open[place].version == version;
}

/* Does nothing if that evaluation is open or concluded, or if there is no room. */
static void open_evaluation(fa_evaluations *evaluations, uint64_t version, uint64_t now)
{
    if (version < evaluations->concluded || is_open(evaluations, version) ||
        evaluations->open_count == FA_OPEN_EVALUATIONS) {
        return;
    }
    size_t place = place_of(evaluations, version);
    fa_evaluation *evaluation = &evaluations->open[place];
    memmove(evaluation + 1, evaluation, (evaluations->open_count++ - place) * sizeof *evaluation);
    *evaluation = (fa_evaluation){.version = version, .tally.guards = evaluations->rules.guards};
    const fa_evaluator *evaluator;
    LIST_FOREACH (evaluator, &evaluations->evaluators, link) {
        await_one(evaluations, evaluation, evaluator, now);
    }
}

void fa_evaluations_restore_clock(fa_evaluations *evaluations, uint64_t version, uint64_t elapsed)
{
    fa_evaluation *evaluation = &evaluations->open[place_of(evaluations, version)];
    if (is_open(evaluations, version) && evaluation->deadline > 0) {
        evaluation->deadline -= fa_min(elapsed, evaluations->rules.timeout);
    }
}

void fa_evaluations_set_quorum(fa_evaluations *evaluations, uint64_t quorum)
{
    evaluations->rules.quorum = quorum;
}

static void take_out(fa_evaluations *evaluations, size_t place)
{
    fa_tally_clear(&evaluations->open[place].tally);
    memmove(&evaluations->open[place], &evaluations->open[place + 1],
            (--evaluations->open_count - place) * sizeof *evaluations->open);
}

/* The oldest stays, since its deadline is what shows which evaluators have gone, and so does the newest. */
static void skip_one(fa_evaluations *evaluations)
{
    for (size_t place = 1; place + 1 < evaluations->open_count; place++) {
        if (!evaluations->open[place].taken) {
            take_out(evaluations, place);
            return;
        }
    }
}

void fa_evaluations_follow(fa_evaluations *evaluations, uint64_t newest, bool finished, uint64_t now)
{
    evaluations->newest = newest;
    evaluations->finished = finished;
    if (finished || newest % evaluations->rules.every == 0) {
        open_evaluation(evaluations, newest, now);
    }
    if (evaluations->open_count > FA_EVALUATION_BACKLOG && evaluations->open[0].tally.accepted == 0) {
        skip_one(evaluations);
    }
}

static fa_evaluator *add_evaluator(fa_evaluations *evaluations, const char *name, uint64_t from, uint64_t now,
                                   fa_error *err)
{
    fa_evaluator *evaluator = FA_MAP_ADD_NAMED(&evaluations->by_name, fa_evaluator, name, err);
    if (!evaluator) {
        return NULL;
    }
    evaluator->next = from;
    LIST_INSERT_HEAD(&evaluations->evaluators, evaluator, link);
    for (size_t i = 0; i < evaluations->open_count; i++) {
        await_one(evaluations, &evaluations->open[i], evaluator, now);
    }
    return evaluator;
}

/* Stops awaiting the evaluator for the versions before `next`. An evaluation that awaited nobody else, and
 * has no report, counts as not begun. */
static void excuse(fa_evaluations *evaluations, fa_evaluator *evaluator, uint64_t next)
{
    for (size_t i = 0; i < evaluations->open_count; i++) {
        fa_evaluation *evaluation = &evaluations->open[i];
        evaluation->awaited -= evaluation->version >= evaluator->next && evaluation->version < next;
        if (evaluation->awaited == 0 && evaluation->tally.accepted == 0) {
            evaluation->deadline = 0;
        }
    }
    evaluator->next = fa_max(evaluator->next, next);
}

static bool has_room(const fa_evaluations *evaluations)
{
    return evaluations->by_name.count < evaluations->rules.quorum + SPARE_EVALUATORS;
}

bool fa_evaluations_ask(fa_evaluations *evaluations, const char *client, uint64_t now, uint64_t *version)
{
    fa_evaluator *evaluator = fa_map_get(&evaluations->by_name, client);
    if (!evaluator && has_room(evaluations)) {
        fa_error ignored; /* it trains all the same, and asks again */
        evaluator = add_evaluator(evaluations, client, evaluations->newest, now, &ignored);
        if (evaluator) {
            evaluator->is_unannounced = true;
            LIST_INSERT_HEAD(&evaluations->unannounced, evaluator, among_unannounced);
        }
    }
    for (size_t i = 0; evaluator && i < evaluations->open_count; i++) {
        if (evaluations->open[i].version >= evaluator->next) {
            evaluations->open[i].taken = true;
            *version = evaluations->open[i].version;
            return true;
        }
    }
    return false;
}

fa_report_need fa_evaluations_receive(fa_evaluations *evaluations, const char *client, uint64_t version)
{
    const fa_evaluator *evaluator = fa_map_get(&evaluations->by_name, client);
    if (evaluator && evaluator->reported > 0 && evaluator->reported - 1 == version) {
        return FA_REPORT_REPEATED;
    }
    bool may_report = evaluator ? evaluator->reported <= version : has_room(evaluations);
    if (!may_report || !is_open(evaluations, version)) {
        return FA_REPORT_UNWANTED;
    }
    evaluations->open[place_of(evaluations, version)].taken = true;
    return FA_REPORT_WANTED;
}

bool fa_evaluations_count(fa_evaluations *evaluations, const fa_update_meta *report, uint64_t version,
                          uint64_t now, fa_error *err)
{
    fa_evaluator *evaluator = fa_map_get(&evaluations->by_name, report->client);
    evaluator = evaluator ? evaluator : add_evaluator(evaluations, report->client, version, now, err);
    fa_evaluation *evaluation = &evaluations->open[place_of(evaluations, version)];
    bool needs_samples = *evaluations->rules.goal.metric || evaluations->rules.guards.rule != FA_METRIC_MEAN;
    if (!evaluator || (needs_samples && !fa_tally_reserve(&evaluation->tally, 1, err))) {
        return false;
    }
    fa_tally_add(&evaluation->tally, report);
    start_clock(evaluations, evaluation, now);
    excuse(evaluations, evaluator, version + 1);
    evaluator->reported = version + 1;
    return true;
}

bool fa_evaluations_restore_report(fa_evaluations *evaluations, const fa_update_meta *report,
                                   uint64_t version, uint64_t now, bool *is_new, fa_error *err)
{
    open_evaluation(evaluations, version, now);
    *is_new = fa_evaluations_receive(evaluations, report->client, version) == FA_REPORT_WANTED;
    return !*is_new || fa_evaluations_count(evaluations, report, version, now, err);
}

const fa_evaluation *fa_evaluations_due(const fa_evaluations *evaluations, uint64_t now, uint64_t *due_at)
{
    *due_at = UINT64_MAX;
    if (evaluations->open_count == 0) {
        return NULL;
    }
    const fa_evaluation *oldest = &evaluations->open[0];
    uint64_t reports = oldest->tally.accepted;
    /* While a version is the newest, clients may still be joining. */
    bool complete = oldest->version < evaluations->newest || reports >= evaluations->rules.quorum ||
                    (evaluations->finished && reports > 0);
    *due_at = oldest->deadline > 0 ? oldest->deadline : UINT64_MAX;
    bool out_of_time = now >= *due_at || evaluations->open_count > FA_EVALUATION_BACKLOG;
    return (oldest->awaited == 0 && complete) || out_of_time ? oldest : NULL;
}

static double gain(const fa_evaluations *evaluations, const fa_score *score, const fa_score *other)
{
    return fa_score_gain(score, other, evaluations->rules.guards.rule, evaluations->rules.goal.maximise);
}

static bool beats_best(const fa_evaluations *evaluations, const fa_score *score)
{
    return !evaluations->has_best || gain(evaluations, score, &evaluations->best) > 0;
}

bool fa_evaluations_is_best(const fa_evaluations *evaluations, const fa_evaluation *evaluation)
{
    fa_score score;
    return fa_score_read(&evaluation->tally, evaluations->rules.goal.metric, &score) &&
           beats_best(evaluations, &score);
}

static void rank(fa_evaluations *evaluations, uint64_t version, const fa_score *score, bool is_best)
{
    double improvement =
        evaluations->has_baseline ? gain(evaluations, score, &evaluations->baseline) : INFINITY;
    if (improvement > evaluations->rules.min_improvement) {
        evaluations->has_baseline = true;
        evaluations->baseline = *score;
        evaluations->stalled = 0;
    } else if (!isnan(improvement)) {
        evaluations->stalled++;
    }
    if (is_best) {
        evaluations->has_best = true;
        evaluations->best_version = version;
        evaluations->best = *score;
    }
}

static void mark_announced(fa_evaluator *evaluator)
{
    if (evaluator->is_unannounced) {
        evaluator->is_unannounced = false;
        LIST_REMOVE(evaluator, among_unannounced);
    }
}

static void drop_absent(fa_evaluations *evaluations, uint64_t version)
{
    for (fa_evaluator *evaluator = LIST_FIRST(&evaluations->evaluators), *next; evaluator; evaluator = next) {
        next = LIST_NEXT(evaluator, link);
        if (evaluator->next <= version) {
            excuse(evaluations, evaluator, UINT64_MAX);
            mark_announced(evaluator);
            LIST_REMOVE(evaluator, link);
            fa_map_remove(&evaluations->by_name, evaluator->name);
            free(evaluator);
        }
    }
}

static void close_oldest(fa_evaluations *evaluations)
{
    evaluations->concluded = evaluations->open[0].version + 1;
    if (evaluations->open[0].awaited > 0) {
        drop_absent(evaluations, evaluations->open[0].version);
    }
    take_out(evaluations, 0);
}

void fa_evaluations_conclude(fa_evaluations *evaluations)
{
    fa_score score;
    if (fa_score_read(&evaluations->open[0].tally, evaluations->rules.goal.metric, &score)) {
        rank(evaluations, evaluations->open[0].version, &score, beats_best(evaluations, &score));
    }
    close_oldest(evaluations);
}

static void rank_recorded(fa_evaluations *evaluations, const fa_conclusion *concluded, bool is_kept)
{
    fa_score score;
    if (concluded->score.site_count > 0 || !is_open(evaluations, concluded->version) ||
        !fa_score_read(&evaluations->open[place_of(evaluations, concluded->version)].tally,
                       evaluations->rules.goal.metric, &score)) {
        score = concluded->score;
    }
    score.value = concluded->score.value;
    /* A verdict with no goal was reached by comparing whole means. If those give it again, the goal is taken
     * to be the same, since to overturn the verdict would delete a stored run's best version. */
    bool has_verdict =
        concluded->has_verdict ||
        (concluded->lacks_goal && concluded->is_best == beats_best(evaluations, &concluded->score));
    bool is_decided = has_verdict && (concluded->is_best || evaluations->best_is_recorded);
    rank(evaluations, concluded->version, &score,
         is_kept && (is_decided ? concluded->is_best : beats_best(evaluations, &score)));
    evaluations->best_is_recorded = is_decided && (is_kept || !concluded->is_best);
}

void fa_evaluations_adopt(fa_evaluations *evaluations, const fa_conclusion *concluded, bool is_kept,
                          uint64_t now)
{
    open_evaluation(evaluations, concluded->version, now);
    if (concluded->has_score) {
        rank_recorded(evaluations, concluded, is_kept);
    }
    while (evaluations->open_count > 0 && evaluations->open[0].version <= concluded->version) {
        close_oldest(evaluations);
    }
    evaluations->adopted = concluded->version + 1;
    evaluations->concluded = fa_max(evaluations->concluded, evaluations->adopted);
}

const char *fa_evaluations_take_unannounced(fa_evaluations *evaluations, uint64_t *from)
{
    fa_evaluator *evaluator = LIST_FIRST(&evaluations->unannounced);
    if (!evaluator) {
        return NULL;
    }
    mark_announced(evaluator);
    *from = fa_max(evaluator->next, evaluations->adopted);
    return evaluator->name;
}

void fa_evaluations_learn(fa_evaluations *evaluations, const char *client, uint64_t version, uint64_t now)
{
    if (version < evaluations->adopted) {
        return;
    }
    if (version < evaluations->concluded) {
        evaluations->concluded = version;
        if (version % evaluations->rules.every == 0) {
            open_evaluation(evaluations, version, now);
        }
    }
    fa_error ignored; /* its first report adds it, if this cannot */
    if (!fa_map_get(&evaluations->by_name, client) && has_room(evaluations)) {
        add_evaluator(evaluations, client, version, now, &ignored);
    }
}
