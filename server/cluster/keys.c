#include "server/cluster/keys.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

fa_key fa_key_in(const char *folder, const char *name)
{
    fa_key key;
    snprintf(key.text, sizeof key.text, "%s%s", folder, name);
    return key;
}

fa_key fa_key_numbered(const char *folder, uint64_t number)
{
    fa_key key;
    snprintf(key.text, sizeof key.text, "%s%012" PRIu64, folder, number);
    return key;
}

fa_key fa_key_of_evaluator(uint64_t version, const char *kind, const char *client)
{
    fa_key key;
    snprintf(key.text, sizeof key.text, FA_KEY_EVALUATORS "%" PRIu64 "/%s%s", version, kind, client);
    return key;
}

const char *fa_key_read_evaluator(const char *key, uint64_t *version)
{
    if (strncmp(key, FA_KEY_EVALUATORS, strlen(FA_KEY_EVALUATORS)) != 0) {
        return NULL;
    }
    char *rest;
    *version = strtoull(key + strlen(FA_KEY_EVALUATORS), &rest, 10);
    size_t skipped = strlen("/" FA_KEY_AWAITED);
    return strlen(rest) > skipped ? rest + skipped : NULL;
}

bool fa_key_fail_foreign(const char *key, fa_error *err)
{
    return fa_fail(err, FA_CORRUPT,
                   "the cluster's key '%.200s' in etcd is missing, or is not as fedagg wrote it", key);
}
