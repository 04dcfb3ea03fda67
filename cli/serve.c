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
    fa_log_set_format(config.log_format);
    fa_error err;
    bool ok = fa_daemon_run(&config, &err);
    fa_option_file_close(&config.file);
    if (!ok && config.log_format == FA_LOG_JSON) {
        fa_log(FA_LOG_ERROR, "%s", err.message);
        return FA_EXIT_FAILED;
    }
    return ok ? FA_EXIT_DONE : fa_command_fail(&err);
}
