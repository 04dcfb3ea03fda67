#pragma once

/* `fedagg run start`, with that last word as argv[0]. */
int fa_command_run_start(int argc, char **argv);
