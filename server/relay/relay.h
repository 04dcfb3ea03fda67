/* A relay is a daemon that is one client of another daemon, its parent. docs/guides/relays.md describes it.
 *
 * Its run works like a standalone one until a round closes. Then the relay sends the round's sums to its
 * parent, and publishes the version that the parent makes. One thread, the upstream worker, makes every call
 * to the parent, so no other thread waits on that network. Only the main thread calls these functions. */
#pragma once

#include "server/api/grpc/first_model.h"
#include "server/relay/options.h"
#include "server/run/topology.h"

/* Gives the service and its host the relay's topology. */
bool fa_relay_create(fa_service *service, const fa_upstream_options *options, bool insecure, fa_error *err);

/* Checks that a relay's directory is given a parent, and that no other directory is. */
bool fa_relay_check_directory(const fa_state *state, const fa_upstream_options *upstream, fa_error *err);

/* With no context, this table can load a relay's run to read it, but cannot start it. */
fa_topology fa_relay_topology(void);
