/* A client of etcd's gRPC API, version 3, with an event loop on a thread of its own.
 *
 * Its functions block, and any other thread may call them. One that fails with FA_UNAVAILABLE or FA_TIMEOUT
 * may still take effect, even later, and is never sent again unasked. The next call tries the next endpoint.
 * Only a read, or a request of which nothing was sent, goes on to the next endpoint by itself.
 *
 * Other failures: FA_UNAUTHENTICATED for TLS, logins and permissions, FA_STORAGE_FAILED when etcd's database
 * is full, FA_NOT_FOUND for a put with a lease that has gone, and FA_LIMIT_EXCEEDED for a transaction of over
 * 1 MiB. If etcd's revision goes back, or another cluster answers, all calls fail with FA_CORRUPT from then
 * on. */
#pragma once

#include <stddef.h>

#include "rpc/tls.h"

typedef struct {
    const char *endpoints; /* HOST:PORT, with commas between; each may start with http:// or https:// */
    const char *prefix;    /* goes before every key that is given, and is taken off those that come back */
    /* Paths of PEM files, or NULL. With any of them, or with https://, it speaks TLS. */
    const char *ca, *certificate, *key;
    uint64_t timeout; /* of each call, in nanoseconds */
    /* Both or neither, for an etcd with password authentication. The password is the file's first line. */
    const char *user, *password_file;
} fa_etcd_options;

typedef struct fa_etcd fa_etcd;

/* What can be told without connecting: the endpoints' form, and the files. */
bool fa_etcd_check(const fa_etcd_options *options, fa_error *err);
/* Connects only once a call needs it. It borrows the paths and the user's name until it is closed. */
fa_etcd *fa_etcd_open(const fa_etcd_options *options, fa_error *err);
/* Fails the calls that are waiting, and all later ones, with FA_CANCELLED. */
void fa_etcd_interrupt(fa_etcd *etcd);
void fa_etcd_close(fa_etcd *etcd); /* accepts NULL; a lease is left to expire */

/* ---- Reading */

typedef struct {
    const char *key;
    const uint8_t *value;
    size_t size;
    int64_t created, modified; /* revisions */
    int64_t version;           /* how many times it has been put since it was created */
    int64_t lease;
} fa_etcd_item;

typedef bool fa_etcd_visitor(void *context, const fa_etcd_item *item, fa_error *err);

/* Visits the keys that start with `start`, in order, on the caller's thread. They are read a page at a time,
 * as of one revision, which is no older than the call. If etcd is compacted past that revision meanwhile, the
 * rest is read as of a newer one, so that a slow visitor still comes to the end. */
bool fa_etcd_list(fa_etcd *etcd, const char *start, fa_etcd_visitor *visit, void *context, fa_error *err);

/* ---- Writing */

enum {
    FA_ETCD_MAX_STEPS = 128 /* conditions, and changes, in one transaction: etcd's default limit */
};

/* For a key that does not exist, both numbers are 0. */
typedef struct {
    enum {
        FA_ETCD_MODIFIED_AT,
        FA_ETCD_VERSION_BELOW,
    } kind;
    const char *key;
    int64_t number;
} fa_etcd_condition;

typedef struct {
    enum {
        FA_ETCD_PUT,
        FA_ETCD_DELETE,
        FA_ETCD_DELETE_ALL, /* that start with the key */
    } kind;
    const char *key;
    const struct ProtobufCMessage *value; /* NULL for an empty one */
    int64_t lease;                        /* or 0 */
} fa_etcd_change;

typedef struct {
    const fa_etcd_condition *conditions;
    size_t condition_count;
    const fa_etcd_change *changes;
    size_t change_count;
} fa_etcd_transaction;

/* Makes all the changes if all the conditions hold. `revision` gets theirs, or 0 if one did not hold. */
bool fa_etcd_transact(fa_etcd *etcd, const fa_etcd_transaction *transaction, int64_t *revision,
                      fa_error *err);

/* Lets etcd forget what keys held before that revision. It is no error if it has already. */
bool fa_etcd_compact(fa_etcd *etcd, int64_t revision, fa_error *err);

/* ---- The lease */

/* Takes a new lease, in place of any other, and keeps it alive from the client's own thread, through
 * whichever endpoint answers. `duration` is in nanoseconds, and etcd may round it up. */
bool fa_etcd_grant(fa_etcd *etcd, uint64_t duration, int64_t *lease, fa_error *err);
/* Ends any lease, and so removes its keys. It is no error if it has gone. */
bool fa_etcd_revoke(fa_etcd *etcd, int64_t lease, fa_error *err);

typedef enum {
    FA_LEASE_NONE,     /* none has been granted, or etcd has said that it is gone */
    FA_LEASE_DOUBTFUL, /* no endpoint would renew it, or none has for 3/4 of its life; it tries on */
    FA_LEASE_ALIVE,
} fa_lease_state;

fa_lease_state fa_etcd_lease_state(fa_etcd *etcd); /* does not block */
