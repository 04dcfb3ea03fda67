#include "server/api/grpc/pause.h"

fa_actions fa_push_mind_pause(fa_exchange *exchange, fa_actions actions)
{
    if (actions.verdict != FA_HOLD || !(actions.paused || actions.next_round)) {
        exchange->heartbeat_at = 0;
        return actions;
    }
    uint64_t now = fa_now();
    if (now < exchange->heartbeat_at) {
        return actions;
    }
    if (exchange->heartbeat_at > 0) { /* every order pauses the round for a moment */
        Fedagg__V1__PushResponse heartbeat = FEDAGG__V1__PUSH_RESPONSE__INIT;
        heartbeat.paused = actions.paused;
        fa_call_send(exchange->call, &heartbeat.base);
    }
    exchange->heartbeat_at = now + FA_HEARTBEAT_INTERVAL;
    return actions;
}
