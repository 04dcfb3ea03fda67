/* Who is to evaluate which version, and what they found. Like the round, it is pure: time is passed in.
 *
 * A client becomes an evaluator by saying that it evaluates, and takes the open evaluations in order. An
 * evaluation is ripe when no evaluator is awaited and no more can be expected, or when its time is up;
 * evaluators who missed it are then dropped, so the dead delay nothing twice. Evaluations conclude oldest
 * first.
 *
 * Each open evaluation keeps a version on disk, so few may be open. When rounds outrun them and nobody has
 * reported on the oldest, a version that nobody has taken is skipped. Otherwise the oldest is out of time. */
#pragma once

#include <sys/queue.h>

#include "core/map.h"
#include "server/base/options/values.h"
#include "server/round/evaluation/score.h"

enum {
    FA_EVALUATION_BACKLOG = 8,
    FA_OPEN_EVALUATIONS = 2 * FA_EVALUATION_BACKLOG, /* more may open before the oldest is concluded */
};

typedef struct {
    uint64_t every, timeout;
    uint64_t quorum; /* reports that are enough for the newest version */
    fa_goal goal;
    double min_improvement;
    fa_guards guards;
} fa_evaluations_rules;

typedef struct {
    uint64_t version;
    uint64_t awaited;
    uint64_t deadline; /* 0 while nobody is awaited or has reported */
    bool taken;        /* a client has been given it, or has brought a report */
    fa_tally tally;
} fa_evaluation;

typedef struct fa_evaluator fa_evaluator;

typedef struct {
    fa_evaluations_rules rules;
    fa_map by_name;
    LIST_HEAD(, fa_evaluator) evaluators, newcomers;
    fa_evaluation open[FA_OPEN_EVALUATIONS]; /* oldest first */
    size_t open_count;
    uint64_t concluded; /* one past the last version that has been */
    uint64_t adopted;   /* the same, for fa_evaluations_adopt */
    uint64_t newest;
    bool finished;

    bool has_best;
    uint64_t best_version;
    fa_score best;
    bool best_is_recorded; /* a recorded conclusion chose it, under the same goal */
    bool has_bar;
    fa_score bar;     /* the score at the last real improvement */
    uint64_t stalled; /* evaluations since */
} fa_evaluations;

void fa_evaluations_init(fa_evaluations *evaluations, const fa_evaluations_rules *rules);
void fa_evaluations_clear(fa_evaluations *evaluations);

/* After a restart: opens the evaluation of a version that the log speaks of, unless it is open. */
void fa_evaluations_reopen(fa_evaluations *evaluations, uint64_t version, uint64_t now);
/* After a restart: that version's evaluation had already used `elapsed` of its time. */
void fa_evaluations_restore_clock(fa_evaluations *evaluations, uint64_t version, uint64_t elapsed);
void fa_evaluations_set_quorum(fa_evaluations *evaluations, uint64_t quorum);
/* The run has come this far: opens that version's evaluation if it is due. */
void fa_evaluations_follow(fa_evaluations *evaluations, uint64_t newest, bool finished, uint64_t now);

/* Returns whether there is a version for this client to evaluate. */
bool fa_evaluations_ask(fa_evaluations *evaluations, const char *client, uint64_t now, uint64_t *version);

typedef enum {
    FA_REPORT_WANTED,
    FA_REPORT_REPEATED,
    FA_REPORT_UNWANTED,
} fa_report_need;

/* If the report is wanted, its version will not be skipped. */
fa_report_need fa_evaluations_receive(fa_evaluations *evaluations, const char *client, uint64_t version);
/* Counts a report that has been received as wanted since the last conclusion: a claim's client, weight and
 * metrics. */
bool fa_evaluations_count(fa_evaluations *evaluations, const fa_update_meta *report, uint64_t version,
                          uint64_t now, fa_error *err);

/* The oldest evaluation, if it is ripe. If not, `ripe_at` gets when it will be at the latest, or UINT64_MAX.
 */
const fa_evaluation *fa_evaluations_ripe(const fa_evaluations *evaluations, uint64_t now, uint64_t *ripe_at);

bool fa_evaluations_has_score(const fa_evaluations *evaluations,
                              const fa_evaluation *evaluation); /* the goal's metric */
bool fa_evaluations_is_best(const fa_evaluations *evaluations, const fa_evaluation *evaluation);
/* Concludes the oldest. Its version can become the best only if it `is_kept`. */
void fa_evaluations_conclude(fa_evaluations *evaluations, bool is_kept);

/* As much of a concluded evaluation as it takes to rank it. */
typedef struct {
    uint64_t version;
    bool has_score;
    fa_score score;
    /* Which version is best depends on the path, since each pair is compared on its own sites. So a verdict
     * that was reached under the same goal stands. */
    bool has_verdict, is_best;
    bool lacks_goal; /* the record does not say under which goal `is_best` was decided */
} fa_conclusion;

/* Concludes an evaluation as it was recorded, or by another replica, and drops those before it. If the score
 * has no sites, they come from the reports that this evaluation scheduler has counted. */
void fa_evaluations_adopt(fa_evaluations *evaluations, const fa_conclusion *concluded, bool is_kept,
                          uint64_t now);

/* ---- Between replicas */

/* An evaluator that has only asked, here, and of which this has not told before. Its name is valid until the
 * next conclusion. Returns NULL if there is none. */
const char *fa_evaluations_take_newcomer(fa_evaluations *evaluations, uint64_t *from);
/* Some replica has an evaluator or a report for that version, so it was wrong to think that nobody evaluates
 * it.
 */
void fa_evaluations_hear(fa_evaluations *evaluations, const char *client, uint64_t version, uint64_t now);
