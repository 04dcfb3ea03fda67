/* The standard reflection service, under both of its names. It describes the .proto files in this build. Its
 * calls run on the server's event loops. */
#pragma once

#include "rpc/server.h"

extern const fa_route fa_reflection_routes[2]; /* they need no service */
