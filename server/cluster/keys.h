/* The names of the cluster's keys in etcd, under /fedagg/NAME/. docs/internals/cluster-internals.md says what
 * each contains. Any thread may call these functions. */
#pragma once

#include <stdint.h>

#include "fedagg/error.h"
#include "server/model/update_meta.h"

#define FA_KEY_ROOT "/fedagg/"

/* These are mirrored. */
#define FA_KEY_LIVE "live/"
#define FA_KEY_RUN FA_KEY_LIVE "run"
#define FA_KEY_LEADER FA_KEY_LIVE "leader"
#define FA_KEY_CONTROLS FA_KEY_LIVE "controls"
#define FA_KEY_MEMBERS FA_KEY_LIVE "members/"
#define FA_KEY_GIVEN FA_KEY_LIVE "given/"
#define FA_KEY_HOLDS FA_KEY_LIVE "holds/"
#define FA_KEY_CLAIMS FA_KEY_LIVE "claims/"
#define FA_KEY_EVALUATORS FA_KEY_LIVE "jurors/"

/* These are mirrored too, and are deleted when the round is published. */
#define FA_KEY_COHORT FA_KEY_LIVE "cohort/"
#define FA_KEY_RELEASE FA_KEY_COHORT "release"
#define FA_KEY_PLACES FA_KEY_COHORT "places/"
#define FA_KEY_VACANCIES FA_KEY_COHORT "vacancies"
#define FA_KEY_DECIDED FA_KEY_COHORT "decided"
#define FA_KEY_REQUESTS FA_KEY_COHORT "requests/"
#define FA_KEY_ANSWERS FA_KEY_COHORT "answers/"

/* Whatever a client could learn of, except its place, changes one of these four, so one read shows whether a
 * mirror is behind. The last three are empty, and their versions count the transactions of a kind. */
#define FA_KEY_ROUND FA_KEY_LIVE "round"
#define FA_KEY_TALLY FA_KEY_ROUND ".tally"
#define FA_KEY_REPORT_TALLY FA_KEY_ROUND ".reports"
#define FA_KEY_CONCLUDED FA_KEY_ROUND ".concluded"

/* These are numbered, never change, and are read when they are needed. */
#define FA_KEY_VERSIONS "versions/"
#define FA_KEY_ORDERS "orders/"
#define FA_KEY_CONCLUSIONS "conclusions/"

/* The kinds of an evaluator's key. */
#define FA_KEY_AWAITED "a/"
#define FA_KEY_REPORTED "r/"

typedef struct {
    char text[64 + FA_MAX_CLIENT_NAME];
} fa_key;

fa_key fa_key_in(const char *folder, const char *name);
fa_key fa_key_numbered(const char *folder, uint64_t number);
fa_key fa_key_of_evaluator(uint64_t version, const char *kind, const char *client);
/* Returns the client's name, or NULL for any other key. */
const char *fa_key_read_evaluator(const char *key, uint64_t *version);

bool fa_key_fail_foreign(const char *key, fa_error *err);
