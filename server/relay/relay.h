/* A relay: a daemon that is one client of another, its parent. docs/guides/relays.md says what it promises.
 *
 * Its run is an ordinary one until a round closes. Then, where another would work out the next version, it
 * sends the round's sums to its parent, and publishes the version that the parent does. One thread, the
 * upstream worker, makes every call to the parent, so nothing else ever waits on that network. */
#pragma once

#include "server/api/grpc/service.h"
#include "server/relay/options.h"
#include "server/run/options/public_options.h"

typedef struct fa_relay fa_relay;

/* Gives the host its `relay` if there is a parent. The other three accept NULL. */
bool fa_relay_open(fa_service *service, const fa_upstream_options *upstream, bool insecure, fa_error *err);
bool fa_relay_start(fa_relay *relay, fa_error *err);
void fa_relay_stop(fa_relay *relay); /* before the run is freed */
void fa_relay_free(fa_relay *relay); /* after it */

/* ---- From any thread */

/* There is something for the upstream worker to see to. */
void fa_relay_wake(fa_relay *relay);

/* The --local patterns of a parent that has no model yet, so that the client that supplies one can leave
 * those tensors out. `patterns` borrows from the result, which is for json_decref. Fails with FA_UNAVAILABLE
 * until the parent has answered. */
json_t *fa_relay_local_patterns(fa_relay *relay, fa_text_list *patterns, fa_error *err);

/* Offers a client's first model to the parent, and waits until the relay has joined the run that began with
 * it. Fails with FA_BUSY if the run has another's. `takes_roles` is the client's own. */
bool fa_relay_pass_model(fa_relay *relay, const fa_model *model, bool takes_roles, fa_error *err);

bool fa_relay_is_in_touch(fa_relay *relay, fa_error *why_not);

/* Puts the root's optimiser in place of the relay's own, which is none, as the parent last told it. It is
 * "unknown" until the parent has answered. */
void fa_relay_amend_options(fa_relay *relay, fa_public_options *terms);

typedef struct {
    Fedagg__V1__Upstream message;
    char parent[300];
    fa_name name;
    fa_error trouble;
} fa_relay_report;

/* The message points into the report. */
Fedagg__V1__Upstream *fa_relay_describe(fa_relay *relay, fa_relay_report *report);
