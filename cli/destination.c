#include "cli/destination.h"

#include <libgen.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

bool fa_destination_find(const char *file, fa_path *destination, fa_error *err)
{
    struct stat status;
    if (strcmp(file, "-") == 0 || (stat(file, &status) == 0 && !S_ISREG(status.st_mode))) {
        return fa_fail(err, FA_INVALID, "cannot save to %s: name a regular file, such as model.safetensors",
                       file);
    }
    if (!realpath(file, destination->text)) {
        *destination = fa_path_of("%s", file);
    }
    fa_path copy = *destination;
    return access(dirname(copy.text), W_OK | X_OK) == 0 || fa_fail_errno(err, "cannot create %s", file);
}

bool fa_destination_save(const fa_path *destination, const fa_model *model, fa_error *err)
{
    sigset_t stops;
    sigset_t before;
    sigemptyset(&stops);
    sigaddset(&stops, SIGINT);
    sigaddset(&stops, SIGTERM);
    sigprocmask(SIG_BLOCK, &stops, &before);
    bool ok = fa_model_save(model, destination->text, err);
    sigprocmask(SIG_SETMASK, &before, NULL);
    return ok;
}
