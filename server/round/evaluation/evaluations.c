#include "server/round/evaluation/evaluations.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/checked.h"

/* Anyone can say that it evaluates, under any name. */
enum {
    SPARE_JURORS = 1 << 18
};

struct fa_juror {
    uint64_t next;     /* it is awaited for this version and later ones */
    uint64_t reported; /* one past the last version that it reported on */
    LIST_ENTRY(fa_juror) link, among_newcomers;
    bool is_newcomer;
    char name[];
};

void fa_jury_init(fa_jury *jury, const fa_jury_rules *rules)
{
    memset(jury, 0, sizeof *jury);
    jury->rules = *rules;
}

void fa_jury_clear(fa_jury *jury)
{
    for (fa_juror *juror = LIST_FIRST(&jury->jurors), *next; juror; juror = next) {
        next = LIST_NEXT(juror, link);
        free(juror);
    }
    LIST_INIT(&jury->jurors);
    LIST_INIT(&jury->newcomers);
    fa_map_clear(&jury->by_name);
    for (size_t i = 0; i < jury->open_count; i++) {
        fa_tally_clear(&jury->open[i].tally);
    }
}

static void start_clock(const fa_jury *jury, fa_evaluation *evaluation, uint64_t now)
{
    if (evaluation->deadline == 0) {
        evaluation->deadline = now + jury->rules.timeout;
    }
}

static void await_more(const fa_jury *jury, fa_evaluation *evaluation, uint64_t jurors, uint64_t now)
{
    evaluation->awaited += jurors;
    if (jurors > 0) {
        start_clock(jury, evaluation, now);
    }
}

/* Where that version's evaluation is, or would go. */
static size_t place_of(const fa_jury *jury, uint64_t version)
{
    size_t place = 0;
    while (place < jury->open_count && jury->open[place].version < version) {
        place++;
    }
    return place;
}

static bool is_open(const fa_jury *jury, uint64_t version)
{
    size_t place = place_of(jury, version);
    return place < jury->open_count && jury->open[place].version == version;
}

void fa_jury_reopen(fa_jury *jury, uint64_t version, uint64_t now)
{
    if (version < jury->concluded || is_open(jury, version) || jury->open_count == FA_OPEN_EVALUATIONS) {
        return;
    }
    size_t place = place_of(jury, version);
    fa_evaluation *evaluation = &jury->open[place];
    memmove(evaluation + 1, evaluation, (jury->open_count++ - place) * sizeof *evaluation);
    *evaluation = (fa_evaluation){.version = version, .tally.guards = jury->rules.guards};
    const fa_juror *juror;
    LIST_FOREACH (juror, &jury->jurors, link) {
        await_more(jury, evaluation, juror->next <= version, now);
    }
}

static void take_out(fa_jury *jury, size_t place)
{
    fa_tally_clear(&jury->open[place].tally);
    memmove(&jury->open[place], &jury->open[place + 1], (--jury->open_count - place) * sizeof *jury->open);
}

/* The oldest stays, since its deadline is what finds out the dead, and so does the newest. */
static void skip_one(fa_jury *jury)
{
    for (size_t place = 1; place + 1 < jury->open_count; place++) {
        if (!jury->open[place].taken) {
            take_out(jury, place);
            return;
        }
    }
}

void fa_jury_follow(fa_jury *jury, uint64_t newest, bool finished, uint64_t now)
{
    jury->newest = newest;
    jury->finished = finished;
    if (finished || newest % jury->rules.every == 0) {
        fa_jury_reopen(jury, newest, now);
    }
    if (jury->open_count > FA_EVALUATION_BACKLOG && jury->open[0].tally.accepted == 0) {
        skip_one(jury);
    }
}

static fa_juror *find(const fa_jury *jury, const char *name)
{
    fa_map_slot *slot = fa_map_find(&jury->by_name, name);
    return slot ? slot->pointer : NULL;
}

static fa_juror *enrol(fa_jury *jury, const char *name, uint64_t from, uint64_t now, fa_error *err)
{
    size_t size = strlen(name) + 1;
    fa_juror *juror = calloc(1, sizeof *juror + size);
    fa_map_slot *slot = juror ? fa_map_add(&jury->by_name, memcpy(juror->name, name, size), err) : NULL;
    if (!slot) {
        free(juror);
        fa_fail_memory(err);
        return NULL;
    }
    slot->pointer = juror;
    juror->next = from;
    LIST_INSERT_HEAD(&jury->jurors, juror, link);
    for (size_t i = 0; i < jury->open_count; i++) {
        await_more(jury, &jury->open[i], jury->open[i].version >= from, now);
    }
    return juror;
}

/* It is no longer awaited for the versions before `next`. One that was up to it alone has not begun after
 * all. */
static void excuse(fa_jury *jury, fa_juror *juror, uint64_t next)
{
    for (size_t i = 0; i < jury->open_count; i++) {
        fa_evaluation *evaluation = &jury->open[i];
        evaluation->awaited -= evaluation->version >= juror->next && evaluation->version < next;
        if (evaluation->awaited == 0 && evaluation->tally.accepted == 0) {
            evaluation->deadline = 0;
        }
    }
    juror->next = fa_max(juror->next, next);
}

static bool has_room(const fa_jury *jury)
{
    return jury->by_name.count < jury->rules.quorum + SPARE_JURORS;
}

bool fa_jury_ask(fa_jury *jury, const char *client, uint64_t now, uint64_t *version)
{
    fa_juror *juror = find(jury, client);
    if (!juror && has_room(jury)) {
        fa_error ignored; /* it trains all the same, and asks again */
        juror = enrol(jury, client, jury->newest, now, &ignored);
        if (juror) {
            juror->is_newcomer = true;
            LIST_INSERT_HEAD(&jury->newcomers, juror, among_newcomers);
        }
    }
    for (size_t i = 0; juror && i < jury->open_count; i++) {
        if (jury->open[i].version >= juror->next) {
            jury->open[i].taken = true;
            *version = jury->open[i].version;
            return true;
        }
    }
    return false;
}

fa_report_need fa_jury_receive(fa_jury *jury, const char *client, uint64_t version)
{
    const fa_juror *juror = find(jury, client);
    if (juror && juror->reported > 0 && juror->reported - 1 == version) {
        return FA_REPORT_REPEATED;
    }
    bool may_report = juror ? juror->reported <= version : has_room(jury);
    if (!may_report || !is_open(jury, version)) {
        return FA_REPORT_UNWANTED;
    }
    jury->open[place_of(jury, version)].taken = true;
    return FA_REPORT_WANTED;
}

bool fa_jury_count(fa_jury *jury, const fa_claim *report, uint64_t version, uint64_t now, fa_error *err)
{
    fa_juror *juror = find(jury, report->client);
    juror = juror ? juror : enrol(jury, report->client, version, now, err);
    fa_evaluation *evaluation = &jury->open[place_of(jury, version)];
    bool needs_samples = *jury->rules.goal.metric || jury->rules.guards.rule != FA_METRIC_MEAN;
    if (!juror || (needs_samples && !fa_tally_reserve(&evaluation->tally, 1, err))) {
        return false;
    }
    fa_tally_add(&evaluation->tally, report);
    start_clock(jury, evaluation, now);
    excuse(jury, juror, version + 1);
    juror->reported = version + 1;
    return true;
}

const fa_evaluation *fa_jury_ripe(const fa_jury *jury, uint64_t now, uint64_t *ripe_at)
{
    *ripe_at = UINT64_MAX;
    if (jury->open_count == 0) {
        return NULL;
    }
    const fa_evaluation *oldest = &jury->open[0];
    uint64_t reports = oldest->tally.accepted;
    /* While a version is the newest, clients may still be joining. */
    bool complete =
        oldest->version < jury->newest || reports >= jury->rules.quorum || (jury->finished && reports > 0);
    *ripe_at = oldest->deadline > 0 ? oldest->deadline : UINT64_MAX;
    bool out_of_time = now >= *ripe_at || jury->open_count > FA_EVALUATION_BACKLOG;
    return (oldest->awaited == 0 && complete) || out_of_time ? oldest : NULL;
}

static double gain(const fa_jury *jury, const fa_score *score, const fa_score *other)
{
    return fa_score_gain(score, other, jury->rules.guards.rule, jury->rules.goal.maximise);
}

static bool beats_best(const fa_jury *jury, const fa_score *score)
{
    return !jury->has_best || gain(jury, score, &jury->best) > 0;
}

bool fa_jury_has_score(const fa_jury *jury, const fa_evaluation *evaluation)
{
    fa_score score;
    return fa_score_read(&evaluation->tally, jury->rules.goal.metric, &score);
}

bool fa_jury_is_best(const fa_jury *jury, const fa_evaluation *evaluation)
{
    fa_score score;
    return fa_score_read(&evaluation->tally, jury->rules.goal.metric, &score) && beats_best(jury, &score);
}

static void rank(fa_jury *jury, uint64_t version, const fa_score *score, bool is_best)
{
    double improvement = jury->has_bar ? gain(jury, score, &jury->bar) : INFINITY;
    if (improvement > jury->rules.min_improvement) {
        jury->has_bar = true;
        jury->bar = *score;
        jury->stalled = 0;
    } else if (!isnan(improvement)) {
        jury->stalled++;
    }
    if (is_best) {
        jury->has_best = true;
        jury->best_version = version;
        jury->best = *score;
    }
}

static void make_known(fa_juror *juror)
{
    if (juror->is_newcomer) {
        juror->is_newcomer = false;
        LIST_REMOVE(juror, among_newcomers);
    }
}

static void drop_absent(fa_jury *jury, uint64_t version)
{
    for (fa_juror *juror = LIST_FIRST(&jury->jurors), *next; juror; juror = next) {
        next = LIST_NEXT(juror, link);
        if (juror->next <= version) {
            excuse(jury, juror, UINT64_MAX);
            make_known(juror);
            LIST_REMOVE(juror, link);
            fa_map_remove(&jury->by_name, juror->name);
            free(juror);
        }
    }
}

static void close_oldest(fa_jury *jury)
{
    jury->concluded = jury->open[0].version + 1;
    if (jury->open[0].awaited > 0) {
        drop_absent(jury, jury->open[0].version);
    }
    take_out(jury, 0);
}

void fa_jury_conclude(fa_jury *jury, bool is_kept)
{
    fa_score score;
    if (fa_score_read(&jury->open[0].tally, jury->rules.goal.metric, &score)) {
        rank(jury, jury->open[0].version, &score, is_kept && beats_best(jury, &score));
    }
    close_oldest(jury);
}

static void rank_recorded(fa_jury *jury, const fa_conclusion *concluded, bool is_kept)
{
    fa_score score;
    if (concluded->score.site_count > 0 || !is_open(jury, concluded->version) ||
        !fa_score_read(&jury->open[place_of(jury, concluded->version)].tally, jury->rules.goal.metric,
                       &score)) {
        score = concluded->score;
    }
    score.value = concluded->score.value;
    /* A verdict with no goal was reached by comparing whole means. If those give it again, the goal is taken
     * to be the same, since to overturn the verdict would delete a stored run's best version. */
    bool has_verdict = concluded->has_verdict ||
                       (concluded->lacks_goal && concluded->is_best == beats_best(jury, &concluded->score));
    bool is_decided = has_verdict && (concluded->is_best || jury->best_is_recorded);
    rank(jury, concluded->version, &score,
         is_kept && (is_decided ? concluded->is_best : beats_best(jury, &score)));
    jury->best_is_recorded = is_decided && (is_kept || !concluded->is_best);
}

void fa_jury_adopt(fa_jury *jury, const fa_conclusion *concluded, bool is_kept, uint64_t now)
{
    fa_jury_reopen(jury, concluded->version, now);
    if (concluded->has_score) {
        rank_recorded(jury, concluded, is_kept);
    }
    while (jury->open_count > 0 && jury->open[0].version <= concluded->version) {
        close_oldest(jury);
    }
    jury->adopted = concluded->version + 1;
    jury->concluded = fa_max(jury->concluded, jury->adopted);
}

const char *fa_jury_take_newcomer(fa_jury *jury, uint64_t *from)
{
    fa_juror *juror = LIST_FIRST(&jury->newcomers);
    if (!juror) {
        return NULL;
    }
    make_known(juror);
    *from = fa_max(juror->next, jury->adopted);
    return juror->name;
}

void fa_jury_hear(fa_jury *jury, const char *client, uint64_t version, uint64_t now)
{
    if (version < jury->adopted) {
        return;
    }
    if (version < jury->concluded) {
        jury->concluded = version;
        if (version % jury->rules.every == 0) {
            fa_jury_reopen(jury, version, now);
        }
    }
    fa_error ignored; /* it is enrolled by its first report, if not now */
    if (!find(jury, client) && has_room(jury)) {
        enrol(jury, client, version, now, &ignored);
    }
}
