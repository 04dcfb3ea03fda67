#include "cli/commands.h"
#include "cli/daemon_options.h"
#include "server/base/output.h"
#include "server/daemon/check.h"
#include "server/daemon/daemon.h"

static int check(const fa_config *config)
{
    fa_error err;
    fa_name intent;
    if (!fa_check_start(config, &intent, &err)) {
        return fa_daemon_options_fail(config, &err);
    }
    printf("The configuration is valid. A start would %s.\n", intent.text);
    return FA_EXIT_DONE;
}

static int serve(const fa_config *config)
{
    fa_error err;
    return fa_daemon_run(config, &err) ? FA_EXIT_DONE : fa_daemon_options_fail(config, &err);
}

static int run(int argc, char **argv)
{
    fa_config config = {0};
    int status;
    if (!fa_daemon_options_parse(&fa_serve_syntax, argc, argv, &config, &status)) {
        return status;
    }
    fa_options_warn_of_variables(&fa_serve_syntax);
    status = config.check ? check(&config) : serve(&config);
    fa_daemon_options_close(&config);
    return status;
}

int fa_command_serve(int argc, char **argv)
{
    fa_error err;
    int status = fa_output_open(&err) ? run(argc, argv) : fa_command_fail(&err);
    fa_output_close();
    return status;
}
