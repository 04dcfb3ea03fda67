/* A push waits out a pause on its call, rather than be refused, so that it uses up none of its client's
 * patience. So does one whose client has had its place in an asynchronous round. */
#pragma once

#include "server/api/grpc/exchange.h"

/* Passes on the round's answer to a push, and sends a heartbeat now and then during such a wait. */
fa_actions fa_push_mind_pause(fa_exchange *exchange, fa_actions actions);
