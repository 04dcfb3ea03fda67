/* Identifies each caller, and decides what it may do. The daemon owns one fa_access. The main thread opens,
 * refreshes and closes it, and any thread may ask about a caller. */
#pragma once

#include <pthread.h>

#include "rpc/call.h"
#include "server/api/access/identity_table.h"
#include "server/api/access/options.h"
#include "server/store/state.h"

typedef struct {
    const fa_access_options *options;
    bool all_are_admins;
    fa_path admin_token;

    /* Only the main thread changes these. */
    pthread_rwlock_t *lock; /* over `table` and `unreadable` */
    fa_identity_table table;
    bool unreadable; /* the folder of identities cannot be read, so an unknown caller may be enrolled */
    uint64_t stamp;
} fa_access;

/* With no credentials configured, a daemon that only this machine can reach trusts every caller, unless the
 * run keeps secrets from its own clients. Any other reads STATE/admin.token, and makes it if it is not there.
 * Close it even if this fails. */
bool fa_access_open(fa_access *access, const fa_access_options *options, const char *listen, bool private_run,
                    const fa_state *state, fa_error *err);
void fa_access_close(fa_access *access);
/* Reads the files again if they have changed, and returns whether it did. */
bool fa_access_refresh(fa_access *access);
/* Whether a start would take the identities and the metrics token. */
bool fa_access_check(const fa_access_options *options, fa_error *err);

/* The one check before a call opens. Clients may use the Aggregator service and reflection, and whatever else
 * there is, or comes to be, is for admins. */
bool fa_access_admit(const fa_access *access, const fa_call *call, const char *path, fa_error *err);

/* Who made a call that is open. Use it on the call's loop, and keep the copy. */
fa_caller fa_access_caller(const fa_access *access, const fa_call *call);

/* The name under which the call acts: the one that it asks for, or its own if that is empty. An enrolled
 * client that asks for another's fails with FA_BAD_NAME. */
bool fa_access_acting_name(const fa_access *access, const fa_call *call, const char *requested, fa_name *name,
                           fa_error *err);

/* Whether the caller may send a partial sum, which stands for many clients. Where callers need
 * credentials, only relays and admins may. The error says how to make the caller a relay. */
bool fa_access_may_relay(const fa_access *access, const fa_call *call, fa_error *err);

/* Whose token this is. Fails with FA_UNAUTHENTICATED, and then gives a client with no name. */
bool fa_access_bearer(const fa_access *access, const char *bearer, fa_caller *caller, fa_error *err);
/* For a request that can have no certificate. Fails with FA_UNAUTHENTICATED and advice. */
bool fa_access_require_admin(const fa_access *access, const char *bearer, fa_error *err);
