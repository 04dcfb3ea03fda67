/* Reads the options of `fedagg serve` and `fedagg plan`, which the state directory completes with those that
 * it remembers. Only the main thread uses it. */
#pragma once

#include "server/daemon/config/config.h"

/* As fa_command_parse, for a syntax whose settings begin with an fa_config. After success the caller must
 * call fa_daemon_options_close. */
bool fa_daemon_options_parse(const fa_syntax *syntax, int argc, char **argv, fa_config *config, int *status);
void fa_daemon_options_close(fa_config *config);

/* Reports why the daemon cannot start or go on, in the format of its log, and returns the exit status. */
int fa_daemon_options_fail(const fa_config *config, fa_error *err);
