/* Decides which client evaluates which version, and ranks the results. Like the round, this is a pure state
 * machine: the time is passed in, only these functions change it, and its owner's lock covers it.
 *
 * A client becomes an evaluator by saying that it evaluates, and takes the open evaluations in order. An
 * evaluation is due when no evaluator is awaited and no more can be expected, or when its time is up.
 * Evaluators who missed it are then dropped, so a client that has gone delays only one evaluation.
 * Evaluations conclude oldest first.
 *
 * Each open evaluation keeps a version on disk, so few may be open. When the rounds are faster and nobody has
 * reported on the oldest, a version that nobody has taken is skipped. Otherwise the oldest is due at once. */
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
    LIST_HEAD(, fa_evaluator) evaluators, unannounced;
    fa_evaluation open[FA_OPEN_EVALUATIONS]; /* oldest first */
    size_t open_count;
    uint64_t concluded; /* one past the last version whose evaluation has concluded */
    uint64_t adopted;   /* the same, for fa_evaluations_adopt */
    uint64_t newest;
    bool finished;

    bool has_best;
    uint64_t best_version;
    fa_score best;
    bool best_is_recorded; /* a recorded conclusion chose it, under the same goal */
    bool has_baseline;
    fa_score baseline; /* the score at the last real improvement */
    uint64_t stalled;  /* the number of evaluations since then */
} fa_evaluations;

void fa_evaluations_init(fa_evaluations *evaluations, const fa_evaluations_rules *rules);
void fa_evaluations_clear(fa_evaluations *evaluations);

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
/* Counts a report that has been received as wanted since the last conclusion. It uses the client, the weight
 * and the metrics. */
bool fa_evaluations_count(fa_evaluations *evaluations, const fa_update_meta *report, uint64_t version,
                          uint64_t now, fa_error *err);
/* Counts a report that is already stored, unless it is a repeat or too late. It opens the evaluation if
 * necessary. */
bool fa_evaluations_restore_report(fa_evaluations *evaluations, const fa_update_meta *report,
                                   uint64_t version, uint64_t now, bool *is_new, fa_error *err);

/* The oldest evaluation, if it is due. If not, `due_at` gets when it will be at the latest, or UINT64_MAX.
 */
const fa_evaluation *fa_evaluations_due(const fa_evaluations *evaluations, uint64_t now, uint64_t *due_at);

bool fa_evaluations_is_best(const fa_evaluations *evaluations, const fa_evaluation *evaluation);
/* Concludes the oldest evaluation. */
void fa_evaluations_conclude(fa_evaluations *evaluations);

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
 * has no sites, they come from the reports that were counted here. The version can become the best only if it
 * `is_kept` on disk. */
void fa_evaluations_adopt(fa_evaluations *evaluations, const fa_conclusion *concluded, bool is_kept,
                          uint64_t now);

/* ---- Between replicas */

/* Returns each evaluator that was added by fa_evaluations_ask once, so that other replicas can be told of it,
 * and then NULL. The name is valid until the next conclusion. */
const char *fa_evaluations_take_unannounced(fa_evaluations *evaluations, uint64_t *from);
/* Another replica has an evaluator or a report for that version. If the version was passed over here because
 * nobody evaluated it, its evaluation opens again. */
void fa_evaluations_learn(fa_evaluations *evaluations, const char *client, uint64_t version, uint64_t now);
