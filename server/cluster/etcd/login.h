/* A user's login to an etcd that has password authentication. etcd exchanges the password for a token, which
 * goes with every call until etcd rejects it. This module keeps that state, and call.c makes the calls.
 *
 * The fa_etcd owns its login. Once the client's thread has started, only that thread may use it. */
#pragma once

#include "server/cluster/etcd/etcd.h"

typedef struct {
    const char *user, *password_file; /* both NULL if there is no login */
    char *token;                      /* NULL until etcd has given one */
    uint64_t generation;              /* how many times the token has changed */
    fa_error refusal;                 /* why the last login failed */
    uint64_t retry_at;
} fa_login;

/* Fills a zeroed struct, and checks that the password can be read.  The owner frees `token`. */
bool fa_login_init(fa_login *login, const fa_etcd_options *options, fa_error *err);

/* Whether a call that etcd refused with this status had no effect, and may succeed with a new token. */
bool fa_login_can_help(const fa_error *status, bool had_token);

/* Reads the file each time, so that the password can be changed without a restart. Free the result with
 * fa_secret_free. Shortly after a refusal it fails with that refusal, since each login costs etcd a slow
 * hash.
 */
char *fa_login_password(const fa_login *login, fa_error *err);
void fa_login_note_refusal(fa_login *login, const fa_error *why);

/* Copies the token. NULL means that etcd needs none. */
bool fa_login_set_token(fa_login *login, const char *token, fa_error *err);
