/* The options that say how callers prove who they are. They borrow their texts, and do not change once the
 * daemon has started, so any thread may read them. */
#pragma once

#include "server/base/options/values.h"

typedef struct {
    /* Paths, each of which may be NULL. */
    const char *tls_cert, *tls_key, *client_ca, *identities, *metrics_token_file;
    fa_text_list relays; /* the common names that may send partial sums, where there are no identities */
    bool behind_ingress, share_records;
} fa_access_options;

/* Whether every caller needs credentials. */
static inline bool fa_access_is_guarded(const fa_access_options *options)
{
    return options->identities || options->client_ca;
}
