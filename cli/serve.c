#include "cli/commands.h"
#include "server/daemon.h"

int fa_command_serve(int argc, char **argv)
{
    fa_config config = {0};
    int status;
    if (!fa_command_parse(&fa_serve_syntax, argc, argv, &config, &status)) {
        return status;
    }
    fa_log_set_level(config.log_level);
    fa_error err;
    return fa_daemon_run(&config, &err) ? FA_EXIT_DONE : fa_command_fail(&err);
}
