/* The client's role in a connection. It turns a call into request headers, and the answer's headers into the
 * call's outcome. It runs on the connection's event loop. */
#pragma once

#include "rpc/connection.h"

extern const fa_endpoint_role fa_requester_role;
