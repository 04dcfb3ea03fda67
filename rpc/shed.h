/* Makes room at a full server, by closing the connections that lose least by it. It runs on the endpoint's
 * event loop. */
#pragma once

#include "rpc/connection.h"

/* Closes up to `count` connections, oldest first. Not for use in a callback of a call. */
void fa_shed(fa_endpoint *endpoint, size_t count);
