/* A relay's calls to its parent, made with the client library. They block, so only the upstream worker makes
 * them. A transfer that breaks is continued for a while, and any other call is tried once. */
#pragma once

#include "clients/c/download.h"
#include "server/aggregate/fold/partial.h"
#include "server/relay/options.h"

typedef struct {
    fa_client *client;
    /* A call fails with FA_CANCELLED while its descriptor is readable: `wake_fd` for Wait, and `stop_fd` for
     * all other calls. */
    int stop_fd, wake_fd;
    fa_kept_status status;
    fa_kept answer;
} fa_parent;

/* Reads the credentials, and does not connect. `rest` has the client's options that --upstream does not set.
 */
fa_client *fa_parent_open_client(const fa_upstream_options *upstream, fa_client_options rest, fa_error *err);
void fa_parent_close(fa_parent *parent);

/* Later calls are about this run only, except for the status. */
bool fa_parent_expect_run(fa_parent *parent, const char *run_id, fa_error *err);

/* Each answer is valid until the same call is made again. Wait fills in the request's client and run, and
 * answers with a heartbeat if the time runs out. */
const Fedagg__V1__Status *fa_parent_status(fa_parent *parent, fa_error *err);
const Fedagg__V1__WaitResponse *fa_parent_wait(fa_parent *parent, Fedagg__V1__WaitRequest request,
                                               fa_error *err);

bool fa_parent_initialize(fa_parent *parent, const fa_model *model, bool takes_roles, bool *supplied,
                          fa_error *err);

/* Downloads from the expected run. The digest is that of the whole version, even if only a part is wanted. */
bool fa_parent_pull(fa_parent *parent, fa_wanted wanted, fa_fetched *fetched, fa_error *err);

typedef enum {
    FA_SUM_UNANSWERED, /* This and the next come with an error. */
    FA_SUM_REFUSED,
    FA_SUM_COUNTED, /* The parent may still ask for the sum again. */
    FA_SUM_DURABLE,
} fa_sum_fate;

/* If the parent has these bytes already, or some of them, they are not sent again. */
fa_sum_fate fa_parent_push(fa_parent *parent, const fa_partial *partial, uint64_t round, fa_error *err);
