/* Who a caller is, and so what it may do. */
#pragma once

#include "rpc/call.h"
#include "server/config/config.h"
#include "server/round/claim.h"
#include "server/store/state.h"

typedef enum {
    FA_ROLE_CLIENT,
    FA_ROLE_ADMIN,
} fa_caller_role;

typedef struct {
    char name[FA_MAX_CLIENT_NAME + 1]; /* as enrolled, "admin.token" for that file's holder, or else empty */
    fa_caller_role role;
} fa_caller;

typedef struct {
    bool all_are_admins;
    char admin_token[65]; /* otherwise, an admin is whoever presents this */
} fa_access;

/* A daemon that only this machine can reach trusts every caller, unless the run keeps secrets from its own
 * clients. Any other reads STATE/admin.token, and makes it if it is not there. */
bool fa_access_open(fa_access *access, const fa_config *config, const fa_state *state, fa_error *err);

/* Who made a call that is open. Use it on the call's loop, and keep the copy. */
fa_caller fa_access_caller(const fa_access *access, const fa_call *call);

/* `bearer` is the caller's token, or empty. */
bool fa_access_is_admin(const fa_access *access, const char *bearer);
/* The same, failing with FA_UNAUTHENTICATED and advice. */
bool fa_access_require_admin(const fa_access *access, const char *bearer, fa_error *err);
