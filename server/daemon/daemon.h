/* The daemon, from start to stop. It connects the layers, and owns the ports and the run table. The
 * thread that calls it becomes the main thread. */
#pragma once

#include "server/daemon/config/config.h"

/* Serves until SIGTERM or SIGINT, or until the run is done under `exit_when_done`. Once it is ready it prints
 * one line on standard output: "fedagg: serving gRPC on HOST:PORT and HTTP on HOST:PORT". */
bool fa_daemon_run(const fa_config *config, fa_error *err);
