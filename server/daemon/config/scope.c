#include "server/daemon/config/scope.h"

#include <string.h>

#include "server/daemon/config/config.h"

bool fa_is_run_option(const fa_option *option)
{
    const char *takes = option->placeholder ? option->placeholder : "";
    return option->scope != FA_SCOPE_LOCAL && strcmp(takes, "FILE") != 0 && strcmp(takes, "DIR") != 0;
}

const fa_syntax *fa_run_option_source(size_t *settings_size)
{
    *settings_size = sizeof(fa_config);
    return &fa_serve_syntax;
}
