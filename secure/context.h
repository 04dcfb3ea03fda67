/* The hashes that every signature and key depends on: of the version, the config, the round and the attempt.
 * Any thread may call these functions, which only borrow their arguments. */
#pragma once

#include "fedagg/tensor.h"
#include "secure/protocol.h"

/* In the order in which they apply: a tensor has the first role that fits it. */
typedef enum {
    FA_SECURE_TIED,
    FA_SECURE_LOCAL,
    FA_SECURE_FROZEN,
    FA_SECURE_STATISTIC,
    FA_SECURE_PARAMETER,
} fa_secure_role;

/* One name of a version. */
typedef struct {
    const fa_tensor *tensor; /* its name, type and shape. Its values are not read. */
    fa_secure_role role;
    const char *tied_to; /* only for FA_SECURE_TIED */
    fa_sha256 values;    /* of its bytes, unless it is tied or withheld */
    bool is_withheld;    /* it is local, and the daemon has no values for it */
} fa_version_entry;

typedef enum {
    FA_CONFIG_TEXT,
    FA_CONFIG_INTEGER,
    FA_CONFIG_NUMBER,
    FA_CONFIG_FLAG,
} fa_config_kind;

/* One setting of a task. Only the member of its kind is read. */
typedef struct {
    const char *key;
    fa_config_kind kind;
    bool flag;
    const char *text;
    int64_t integer;
    double number;
} fa_config_entry;

typedef struct {
    const char *run_id;
    uint64_t round;
    fa_sha256 version, config;
    fa_secure_terms terms;
    uint64_t rounds; /* as in the task, since a learning rate may depend on it */
} fa_round_description;

/* These two sort the entries in place. They fail with FA_MALFORMED if a name appears twice. */
bool fa_hash_version(fa_version_entry *entries, size_t count, fa_sha256 *version, fa_error *err);
bool fa_hash_config(fa_config_entry *entries, size_t count, fa_sha256 *config, fa_error *err);

bool fa_hash_round(const fa_round_description *round, fa_sha256 *round_context, fa_error *err);
bool fa_hash_attempt(const fa_sha256 *round_context, uint64_t group, uint64_t attempt, fa_sha256 *context,
                     fa_error *err);
