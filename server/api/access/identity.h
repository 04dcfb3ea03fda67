/* Reads and writes the identity of one enrolled name. Each is a small JSON file in the folder that
 * --identities names, and holds no secret. These functions keep no state. */
#pragma once

#include <time.h>

#include "core/fs.h"
#include "core/names.h"
#include "secure/signature.h"
#include "server/api/access/secret.h"
#include "server/model/update_meta.h"

#define FA_IDENTITY_SUFFIX ".json"

typedef enum {
    FA_ROLE_CLIENT,
    FA_ROLE_ADMIN,
    FA_ROLE_MONITOR, /* whoever holds the metrics token, which opens nothing else */
} fa_caller_role;

typedef struct {
    char name[FA_MAX_CLIENT_NAME + 1]; /* as enrolled, "admin.token" for that file's holder, or else empty */
    fa_caller_role role;
    bool is_relay; /* a client that may send partial sums, and so speak for many */
} fa_caller;

typedef enum {
    FA_BY_TOKEN,
    FA_BY_CERTIFICATE,
} fa_proof_kind;

typedef struct {
    fa_caller caller;
    fa_proof_kind kind;
    fa_proof proof;
    time_t expires; /* of the certificate, for the listing; 0 for a token */
    /* For `fedagg peers`. A token has no key, and nor has a certificate whose key is not P-256. */
    bool has_public_key;
    bool key_was_issued; /* made by `enroll`, so that the operator has had the private half */
    fa_signing_key public_key;
} fa_identity;

const char *fa_role_name(fa_caller_role role);
/* The role's name, or "relay". */
const char *fa_caller_kind(const fa_caller *caller);

/* What a name's files are called: the name itself if it is harmless, and otherwise a safe form of it with a
 * digest.
 */
fa_name fa_identity_stem(const char *name);
fa_path fa_identity_path(const char *folder, const char *name);

bool fa_identity_save(const char *folder, const fa_identity *identity, fa_error *err);
/* Refuses a file that is not under its identity's own name, since a stray copy would outlive revocation. */
bool fa_identity_load(const char *folder, const char *file, fa_identity *identity, fa_error *err);
