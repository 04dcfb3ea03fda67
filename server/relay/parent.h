/* A relay's calls to its parent. They block, and go through the client library, whose names clash with the
 * server's: so this is all that the rest of the folder sees of it.
 *
 * A transfer that breaks is continued for a while. Any other call is tried once. */
#pragma once

#include "core/digest.h"
#include "fedagg/model.h"
#include "fedagg/v1/fedagg.pb-c.h"
#include "server/relay/options.h"

typedef struct fa_parent fa_parent;

typedef struct {
    fa_upstream_options way;
    bool insecure;
    /* A call fails with FA_CANCELLED while its descriptor is readable: `news` for Wait, `stop` for the rest.
     */
    int stop, news;
    void (*on_notice)(void *context, const char *text); /* why a transfer is being tried again */
    void *context;
} fa_parent_options;

/* Reads the credentials, and does not connect. */
fa_parent *fa_parent_open(const fa_parent_options *options, fa_error *err);
void fa_parent_close(fa_parent *parent); /* accepts NULL */
const char *fa_parent_address(const fa_parent *parent);
const char *fa_parent_name(const fa_parent *parent); /* the relay's own */

/* Later calls, but for the status, are about this run only. */
bool fa_parent_expect_run(fa_parent *parent, const char *run_id, fa_error *err);

/* These two answers last until the same call is made again. Wait's is a heartbeat if the time ran out; the
 * request's client and run are filled in. */
const Fedagg__V1__Status *fa_parent_status(fa_parent *parent, fa_error *err);
const Fedagg__V1__WaitResponse *fa_parent_wait(fa_parent *parent, Fedagg__V1__WaitRequest request,
                                               fa_error *err);

bool fa_parent_initialize(fa_parent *parent, const fa_model *model, bool takes_roles, bool *supplied,
                          fa_error *err);

/* Each gives the digest of the whole version. The last has checked it; the one before gives only the tensors
 * that may have changed since an earlier version. */
bool fa_parent_digest(fa_parent *parent, uint64_t version, fa_digest *digest, fa_error *err);
fa_model *fa_parent_pull_since(fa_parent *parent, uint64_t version, uint64_t since, fa_digest *digest,
                               fa_error *err);
fa_model *fa_parent_pull(fa_parent *parent, uint64_t version, fa_digest *digest, fa_error *err);

typedef enum {
    FA_SUM_UNANSWERED, /* see the error, for these two */
    FA_SUM_REFUSED,
    FA_SUM_COUNTED, /* but the parent may yet ask for it again */
    FA_SUM_DURABLE,
} fa_sum_fate;

/* If the parent has these bytes already, or some of them, they do not travel again. */
fa_sum_fate fa_parent_push(fa_parent *parent, const Fedagg__V1__PushHeader *header,
                           const ProtobufCBinaryData *runs, size_t count, fa_error *err);
