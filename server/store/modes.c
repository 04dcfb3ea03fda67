#include "server/store/modes.h"

#include <sys/stat.h>

#include "core/checked.h"
#include "server/store/clocks.h"
#include "server/store/optimizer_state.h"
#include "server/store/stored_options.h"
#include "server/store/version.h"

typedef struct {
    fa_path folder;
    bool (*is_private)(const char *name);
    fa_error *failure;
} walk;

static bool is_any(const char *name)
{
    (void)name;
    return true;
}

static bool is_optimizer_state(const char *name)
{
    uint64_t version;
    return fa_optimizer_state_parse_name(name, &version);
}

static bool is_not_model(const char *name)
{
    uint64_t version;
    return !fa_version_parse_name(name, &version);
}

static bool visit_file(void *context, const char *name, fa_error *err)
{
    (void)err;
    const walk *self = context;
    fa_path path = fa_path_of("%s/%s", self->folder.text, name);
    struct stat status;
    if (self->is_private(name) && lstat(path.text, &status) == 0 && S_ISREG(status.st_mode)) {
        fa_fs_make_private(path.text, self->failure);
    }
    return true;
}

static void visit_folder(walk self)
{
    fa_error err;
    if (!fa_fs_list(self.folder.text, visit_file, &self, &err) && err.code != FA_NOT_FOUND) {
        *self.failure = err;
    }
}

bool fa_modes_make_private(const char *directory, fa_error *err)
{
    static const char *const names[] = {"journal",        "rounds",        "offer",        "journal.witness",
                                        "run.json",       "run.controls",  "run.standing", FA_ACCOUNT_FILE,
                                        "runs.json",      "replica.json",  "audit.log",    "fedagg.lock",
                                        "fedagg.reserve", FA_OPTIONS_FILE, FA_CLOCKS_FILE, "admin.token"};
    fa_error failure = {FA_OK};
    for (size_t i = 0; i < FA_COUNT(names); i++) {
        fa_fs_make_private(fa_path_of("%s/%s", directory, names[i]).text, &failure);
    }
    visit_folder((walk){fa_path_of("%s/journal", directory), is_any, &failure});
    visit_folder((walk){fa_path_of("%s/rounds", directory), is_any, &failure});
    visit_folder((walk){fa_path_of("%s/models", directory), is_optimizer_state, &failure});
    visit_folder((walk){fa_path_of("%s/offer", directory), is_not_model, &failure});
    *err = failure;
    return failure.code == FA_OK;
}
