/* The terms on which an admin opens a round under --hold: its cohort, and settings for its clients. A release
 * owns its copy of the request and does not change once it has been read, so any thread may read it. */
#pragma once

#include "core/digest.h"
#include "fedagg/v1/fedagg.pb-c.h"

enum {
    /* The most memory for the release in force and one that is being stored, unpacked. */
    FA_RELEASE_BYTES = 64 << 20
};

typedef struct {
    Fedagg__V1__ReleaseRequest *terms; /* with every list sorted; NULL if there is no release */
    fa_digest digest;                  /* equal for equal terms, in whatever order they came */
    bool replaces_set;                 /* Its values take the place of --set, so evaluations get them too. */
} fa_release;

/* Checks and copies a request. Clear the release even if this fails. */
bool fa_release_read(fa_release *release, const Fedagg__V1__ReleaseRequest *request, fa_error *err);
void fa_release_clear(fa_release *release);

/* NULL if that client has no values of its own. */
const Fedagg__V1__Config *fa_release_config_of(const fa_release *release, const char *client);
/* Accepts NULL. */
bool fa_config_has_key(const Fedagg__V1__Config *config, const char *key);
