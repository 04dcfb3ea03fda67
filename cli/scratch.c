#include "cli/scratch.h"

#include <stdlib.h>

#include "cli/commands.h"
#include "core/pager.h"

enum {
    ALLOWANCE = 16 << 20,
    WINDOW = 16 << 20,
};

void fa_scratch_enable(void)
{
    const char *directory = getenv("TMPDIR");
    fa_pager_configure(&(fa_pager_options){.directory = directory && *directory ? directory : "/var/tmp",
                                           .allowance = ALLOWANCE,
                                           .window = WINDOW,
                                           .falls_back = true});
    fa_pager_exit_on_io_error(FA_EXIT_FAILED);
}
