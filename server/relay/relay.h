/* A relay: a daemon that is one client of another, its parent. docs/guides/relays.md says what it promises.
 *
 * Its run is an ordinary one until a round closes. Then, where another would work out the next version, it
 * sends the round's sums to its parent, and publishes the version that the parent does. One thread, the
 * upstream worker, makes every call to the parent, so nothing else ever waits on that network. */
#pragma once

#include "server/api/grpc/topology.h"
#include "server/relay/options.h"

typedef struct fa_relay fa_relay;

/* Gives the service the relay's topology. */
bool fa_relay_create(fa_service *service, const fa_upstream_options *options, bool insecure, fa_error *err);

/* There is something for the upstream worker to see to. */
void fa_relay_wake(fa_relay *relay);
