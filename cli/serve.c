#include "cli/commands.h"
#include "server/check.h"
#include "server/config/variables.h"
#include "server/daemon.h"

static int check(const fa_config *config)
{
    fa_error err;
    fa_name outlook;
    if (!fa_check_start(config, &outlook, &err)) {
        return fa_command_fail(&err);
    }
    printf("The configuration is valid. A start would %s.\n", outlook.text);
    return FA_EXIT_DONE;
}

static int serve(const fa_config *config)
{
    fa_error err;
    if (fa_daemon_run(config, &err)) {
        return FA_EXIT_DONE;
    }
    if (config->log_format == FA_LOG_TEXT) {
        return fa_command_fail(&err);
    }
    fa_log(FA_LOG_ERROR, "%s", err.message);
    return FA_EXIT_FAILED;
}

int fa_command_serve(int argc, char **argv)
{
    fa_config config = {0};
    int status;
    if (!fa_command_parse(&fa_serve_syntax, argc, argv, &config, &status)) {
        return status;
    }
    fa_log_set_level(config.log_level);
    fa_log_set_format(config.log_format);
    fa_options_warn_of_variables(&fa_serve_syntax);
    status = config.check ? check(&config) : serve(&config);
    fa_option_file_close(&config.file);
    return status;
}
