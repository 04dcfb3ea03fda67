/* One call to etcd. Every answer passes through here, and is checked to come from the same cluster and the
 * same history as those before it. If etcd asks for a token, the call logs in and sends its request again,
 * and its owner hears only the final answer. Only the etcd client's thread may use a call. */
#pragma once

#include "etcd/etcd.pb-c.h"
#include "server/cluster/etcd/client.h"

enum {
    FA_ETCD_MAX_RESPONSE = 8 << 20
};

typedef struct {
    fa_method rpc;
    bool linearizable; /* its answer shows a revision no older than any that was shown before it was asked */
    bool only_reads;   /* so it can be sent again */
    bool endless;      /* it is answered many times */
} fa_etcd_method;

extern const fa_etcd_method fa_etcd_method_range, fa_etcd_method_txn, fa_etcd_method_compact,
    fa_etcd_method_watch, fa_etcd_method_grant, fa_etcd_method_revoke, fa_etcd_method_renew,
    fa_etcd_method_status;

/* Runs on the loop. Its failure ends the call. */
typedef bool fa_etcd_taker(void *context, const ProtobufCMessage *response, fa_error *err);

typedef struct {
    fa_etcd *etcd;
    const fa_etcd_method *method;
    fa_etcd_taker *take; /* or NULL */
    /* Comes last. Beyond the codes of etcd.h: FA_OUT_OF_RANGE for a revision that has been compacted, and
     * FA_LIMIT_EXCEEDED for an answer that is too large. */
    void (*end)(void *context, const fa_error *outcome);
    void *context;

    fa_call *rpc; /* NULL unless it is under way */
    size_t endpoint;
    uint64_t started_at;
    int64_t floor; /* the highest revision that had been shown by then */
    bool sent, answered;
    fa_error failure; /* found at this end */

    /* Only with a login. */
    ProtobufCMessage *request; /* a copy, while it may have to be sent again */
    uint64_t timeout;
    char *token;         /* a copy of the one that the call carries, or NULL */
    uint64_t generation; /* of that token */
} fa_etcd_call;

/* Only the loop's thread may call this. A timeout of 0 is none. `end` may run before it returns. */
void fa_etcd_call_start(fa_etcd_call *call, size_t endpoint, const ProtobufCMessage *request,
                        uint64_t timeout);
/* If it is under way, `end` soon gets FA_CANCELLED. */
void fa_etcd_call_cancel(fa_etcd_call *call);

/* Whether another member might do better. */
bool fa_etcd_blames_endpoint(const fa_error *outcome);
/* Gives one of etcd's own errors its code, and says where it came from. */
void fa_etcd_call_explain(const fa_etcd_call *call, fa_error *err);

/* Any other thread may call this. It makes a call to the current endpoint, and waits for its end. */
bool fa_etcd_ask(fa_etcd *etcd, const fa_etcd_method *method, const ProtobufCMessage *request,
                 fa_etcd_taker *take, void *context, fa_error *err);
