/* The client's role: from a call to its request's headers, and from the answer's headers to its outcome. */
#pragma once

#include "rpc/connection.h"

extern const fa_endpoint_role fa_requester_role;
