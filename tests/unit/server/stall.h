/* A caller that stops taking what a server sends. It is apart because it needs the transport's insides, whose
 * names clash with the server's. */
#pragma once

#include "rpc/call.h"

/* Runs a new call's loop, taking no bulk, until the server has sent a little over FA_RPC_MAX_WINDOW. It can
 * send only a few KB more. */
void stall(fa_call *call);
