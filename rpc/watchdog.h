/* A connection's timers, which enforce deadlines, the idle limit, the handshake's time limit and keepalive.
 * The connection owns them, and they run on its event loop. */
#pragma once

#include "rpc/connection.h"

enum {
    FA_TICKS_A_TIMEOUT = 4 /* the watchdog ticks this often in each idle timeout */
};

bool fa_watchdog_create(fa_connection *connection, fa_error *err);
bool fa_watchdog_start(fa_connection *connection); /* once there is a socket */
/* Has deadlines checked, and the connection flushed, no later than `time`. */
void fa_watchdog_wake_by(fa_connection *connection, uint64_t time);
