/* Who a caller is, and so what it may do. */
#pragma once

#include "rpc/call.h"
#include "server/config/config.h"
#include "server/store/state.h"

typedef struct {
    bool all_are_admins;
    char admin_token[65]; /* otherwise, an admin is whoever presents this */
} fa_access;

/* A daemon that only this machine can reach trusts every caller, unless the run keeps secrets from its own
 * clients. Any other reads STATE/admin.token, and makes it if it is not there. */
bool fa_access_open(fa_access *access, const fa_config *config, const fa_state *state, fa_error *err);

/* `bearer` is the caller's token, or empty. */
bool fa_access_is_admin(const fa_access *access, const char *bearer);
/* The same, failing with FA_UNAUTHENTICATED and advice. */
bool fa_access_require_admin(const fa_access *access, const char *bearer, fa_error *err);
