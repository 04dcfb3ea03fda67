#include "tests/unit/server/stall.h"

#include "rpc/bounds.h"
#include "rpc/stream.h"

void stall(fa_call *call)
{
    call->inbox.allowed = 0;
    while (call->inbox.held.size < FA_RPC_MAX_WINDOW + FA_RPC_BASE_WINDOW / 2) {
        event_base_loop(fa_call_loop(call), EVLOOP_ONCE);
    }
}
