#include "cli/daemon_options.h"

#include <unistd.h>

#include "cli/commands.h"
#include "server/base/output.h"
#include "server/daemon/config/effects.h"
#include "server/daemon/config/recall.h"
#include "server/daemon/hooks.h"
#include "server/run/options/remembered.h"

void fa_daemon_options_close(fa_config *config)
{
    fa_recall_release(config);
    fa_option_file_close(&config->file);
}

/* Without a state directory, the parser names all that is missing at once. */
static bool may_be_remembered(const void *settings, const char *option)
{
    fa_option_cursor at;
    return ((const fa_config *)settings)->run.state_dir && fa_options_find(&fa_serve_syntax, option, &at) &&
           fa_is_remembered(at.option);
}

/* A stored run goes on under the command that it began with, even if a new one could not begin with it. */
static bool check_effects(const fa_config *config, fa_error *err)
{
    bool is_sound = fa_effects_check(config, err);
    if (!is_sound && config->run.remembered.is_lenient) {
        fa_log(FA_LOG_WARNING, "%s", err->message);
    }
    return is_sound || config->run.remembered.is_lenient;
}

static bool finish(const fa_syntax *syntax, fa_config *config, fa_error *err)
{
    if (syntax == &fa_serve_syntax && config->run.aggregate.clients_per_round == 0) {
        return fa_fail(err, FA_INVALID, "missing --clients-per-round");
    }
    if (!fa_effects_set_aside(config, err) || !check_effects(config, err) || !syntax->finish(config, err)) {
        fa_recall_explain(config, err);
        return false;
    }
    return true;
}

bool fa_daemon_options_parse(const fa_syntax *syntax, int argc, char **argv, fa_config *config, int *status)
{
    fa_syntax unfinished = *syntax;
    unfinished.finish = NULL;
    unfinished.may_come_later = may_be_remembered;
    if (!fa_command_parse(&unfinished, argc, argv, config, status)) {
        return false;
    }
    fa_log_set_level(config->log_level);
    fa_log_set_format(config->log_format);
    config->run.daemon = fa_hooks_for(config);
    fa_error err;
    bool is_recalled = !config->run.state_dir || fa_recall_options(config, &err);
    if (is_recalled && finish(syntax, config, &err)) {
        fa_recall_log(config);
        return true;
    }
    *status = is_recalled || err.code == FA_INVALID ? fa_command_misuse(syntax, &err)
                                                    : fa_daemon_options_fail(config, &err);
    fa_daemon_options_close(config);
    return false;
}

int fa_daemon_options_fail(const fa_config *config, fa_error *err)
{
    fa_recall_explain(config, err);
    if (config->log_format == FA_LOG_TEXT) {
        char line[sizeof "fedagg: " + sizeof err->message];
        snprintf(line, sizeof line, "fedagg: %s", err->message);
        fa_output_print(STDERR_FILENO, line);
    } else {
        fa_log(FA_LOG_ERROR, "%s", err->message);
    }
    return FA_EXIT_FAILED;
}
