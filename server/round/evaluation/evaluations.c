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
    LIST_ENTRY(fa_evaluator) link, among_newcomers;
    bool is_newcomer;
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
    LIST_INIT(&evaluations->newcomers);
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

static void await_more(const fa_evaluations *evaluations, fa_evaluation *evaluation, uint64_t evaluators,
                       uint64_t now)
{
    evaluation->awaited += evaluators;
    if (evaluators > 0) {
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

void fa_evaluations_reopen(fa_evaluations *evaluations, uint64_t version, uint64_t now)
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
        await_more(evaluations, evaluation, evaluator->next <= version, now);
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

/* The oldest stays, since its deadline is what finds out the dead, and so does the newest. */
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
        fa_evaluations_reopen(evaluations, newest, now);
    }
    if (evaluations->open_count > FA_EVALUATION_BACKLOG && evaluations->open[0].tally.accepted == 0) {
        skip_one(evaluations);
    }
}

static fa_evaluator *find(const fa_evaluations *evaluations, const char *name)
{
    fa_map_slot *slot = fa_map_find(&evaluations->by_name, name);
    return slot ? slot->pointer : NULL;
}

static fa_evaluator *enrol(fa_evaluations *evaluations, const char *name, uint64_t from, uint64_t now,
                           fa_error *err)
{
    size_t size = strlen(name) + 1;
    fa_evaluator *evaluator = calloc(1, sizeof *evaluator + size);
    fa_map_slot *slot =
        evaluator ? fa_map_add(&evaluations->by_name, memcpy(evaluator->name, name, size), err) : NULL;
    if (!slot) {
        free(evaluator);
        fa_fail_memory(err);
        return NULL;
    }
    slot->pointer = evaluator;
    evaluator->next = from;
    LIST_INSERT_HEAD(&evaluations->evaluators, evaluator, link);
    for (size_t i = 0; i < evaluations->open_count; i++) {
        await_more(evaluations, &evaluations->open[i], evaluations->open[i].version >= from, now);
    }
    return evaluator;
}

/* It is no longer awaited for the versions before `next`. One that was up to it alone has not begun after
 * all. */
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
    fa_evaluator *evaluator = find(evaluations, client);
    if (!evaluator && has_room(evaluations)) {
        fa_error ignored; /* it trains all the same, and asks again */
        evaluator = enrol(evaluations, client, evaluations->newest, now, &ignored);
        if (evaluator) {
            evaluator->is_newcomer = true;
            LIST_INSERT_HEAD(&evaluations->newcomers, evaluator, among_newcomers);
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
    const fa_evaluator *evaluator = find(evaluations, client);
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
    fa_evaluator *evaluator = find(evaluations, report->client);
    evaluator = evaluator ? evaluator : enrol(evaluations, report->client, version, now, err);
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

const fa_evaluation *fa_evaluations_ripe(const fa_evaluations *evaluations, uint64_t now, uint64_t *ripe_at)
{
    *ripe_at = UINT64_MAX;
    if (evaluations->open_count == 0) {
        return NULL;
    }
    const fa_evaluation *oldest = &evaluations->open[0];
    uint64_t reports = oldest->tally.accepted;
    /* While a version is the newest, clients may still be joining. */
    bool complete = oldest->version < evaluations->newest || reports >= evaluations->rules.quorum ||
                    (evaluations->finished && reports > 0);
    *ripe_at = oldest->deadline > 0 ? oldest->deadline : UINT64_MAX;
    bool out_of_time = now >= *ripe_at || evaluations->open_count > FA_EVALUATION_BACKLOG;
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

bool fa_evaluations_has_score(const fa_evaluations *evaluations, const fa_evaluation *evaluation)
{
    fa_score score;
    return fa_score_read(&evaluation->tally, evaluations->rules.goal.metric, &score);
}

bool fa_evaluations_is_best(const fa_evaluations *evaluations, const fa_evaluation *evaluation)
{
    fa_score score;
    return fa_score_read(&evaluation->tally, evaluations->rules.goal.metric, &score) &&
           beats_best(evaluations, &score);
}

static void rank(fa_evaluations *evaluations, uint64_t version, const fa_score *score, bool is_best)
{
    double improvement = evaluations->has_bar ? gain(evaluations, score, &evaluations->bar) : INFINITY;
    if (improvement > evaluations->rules.min_improvement) {
        evaluations->has_bar = true;
        evaluations->bar = *score;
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

static void make_known(fa_evaluator *evaluator)
{
    if (evaluator->is_newcomer) {
        evaluator->is_newcomer = false;
        LIST_REMOVE(evaluator, among_newcomers);
    }
}

static void drop_absent(fa_evaluations *evaluations, uint64_t version)
{
    for (fa_evaluator *evaluator = LIST_FIRST(&evaluations->evaluators), *next; evaluator; evaluator = next) {
        next = LIST_NEXT(evaluator, link);
        if (evaluator->next <= version) {
            excuse(evaluations, evaluator, UINT64_MAX);
            make_known(evaluator);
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

void fa_evaluations_conclude(fa_evaluations *evaluations, bool is_kept)
{
    fa_score score;
    if (fa_score_read(&evaluations->open[0].tally, evaluations->rules.goal.metric, &score)) {
        rank(evaluations, evaluations->open[0].version, &score, is_kept && beats_best(evaluations, &score));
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
    fa_evaluations_reopen(evaluations, concluded->version, now);
    if (concluded->has_score) {
        rank_recorded(evaluations, concluded, is_kept);
    }
    while (evaluations->open_count > 0 && evaluations->open[0].version <= concluded->version) {
        close_oldest(evaluations);
    }
    evaluations->adopted = concluded->version + 1;
    evaluations->concluded = fa_max(evaluations->concluded, evaluations->adopted);
}

const char *fa_evaluations_take_newcomer(fa_evaluations *evaluations, uint64_t *from)
{
    fa_evaluator *evaluator = LIST_FIRST(&evaluations->newcomers);
    if (!evaluator) {
        return NULL;
    }
    make_known(evaluator);
    *from = fa_max(evaluator->next, evaluations->adopted);
    return evaluator->name;
}

void fa_evaluations_hear(fa_evaluations *evaluations, const char *client, uint64_t version, uint64_t now)
{
    if (version < evaluations->adopted) {
        return;
    }
    if (version < evaluations->concluded) {
        evaluations->concluded = version;
        if (version % evaluations->rules.every == 0) {
            fa_evaluations_reopen(evaluations, version, now);
        }
    }
    fa_error ignored; /* it is enrolled by its first report, if not now */
    if (!find(evaluations, client) && has_room(evaluations)) {
        enrol(evaluations, client, version, now, &ignored);
    }
}
