/* What a relay's state directory has of its parent's. */
#pragma once

#include "server/relay/options.h"
#include "server/run/host.h"

/* A relay's directory needs a parent, and any other cannot have one. */
bool fa_relay_check_directory(const fa_state *state, const fa_upstream_options *upstream, fa_error *err);