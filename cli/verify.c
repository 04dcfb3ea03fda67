/* fedagg verify: checks a state directory, and changes nothing in it. */
#include <inttypes.h>

#include "cli/commands.h"
#include "cli/scratch.h"
#include "server/daemon/verify.h"

typedef struct {
    const char *directory;
} verify_settings;

static const fa_syntax syntax = {
    .command = "verify",
    .usage = "DIR",
    .about = "Check a state directory that no daemon is using: every kept version and delta against its "
             "digest, the "
             "history, and each update of the open round. Nothing is changed. Leftovers from a crash are "
             "not errors, because the next start cleans them up.",
    .examples = "  fedagg verify run1\n",
    .operand = "DIR",
    .operand_field = offsetof(verify_settings, directory),
};

int fa_command_verify(int argc, char **argv)
{
    verify_settings settings = {0};
    int status;
    if (!fa_command_parse(&syntax, argc, argv, &settings, &status)) {
        return status;
    }
    fa_findings found;
    fa_error err;
    fa_scratch_enable();
    if (!fa_verify(settings.directory, &found, &err)) {
        return fa_command_fail(&err);
    }
    printf("run %s is sound\n"
           "  newest version  %" PRIu64 "\n"
           "  kept versions   %" PRIu64 "\n"
           "  history         %" PRIu64 " records\n"
           "  open round      %" PRIu64 " updates\n",
           found.run_id.text, found.newest, found.versions, found.records, found.open_updates);
    if (found.deltas > 0) {
        printf("  kept deltas     %" PRIu64 "\n", found.deltas);
    }
    if (found.is_relay) {
        printf("  kept by         a relay, since version %" PRIu64 "\n", found.first_version);
    }
    return FA_EXIT_DONE;
}
