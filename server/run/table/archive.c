#include "server/run/table/archive.h"

#include <ctype.h>
#include <errno.h>
#include <ftw.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "core/checked.h"
#include "core/log.h"
#include "server/aggregate/rules/rule.h"
#include "server/run/options/fixed.h"
#include "server/store/clocks.h"
#include "server/store/erase.h"
#include "server/store/link.h"

enum {
    OPEN_DIRECTORIES = 4
};

bool fa_archive_describe(const char *home, fa_run_entry *entry, fa_error *err)
{
    fa_state state;
    bool ok = fa_state_peek(&state, fa_run_directory(home, entry->name).text, err) &&
              (!state.has_run || fa_version_find_newest(&state, &entry->has_model, &entry->version, err));
    if (state.has_run) {
        entry->id = state.run_id;
    }
    fa_state_close(&state);
    return ok;
}

/* ---- Removal */

void fa_archive_erase_updates(const char *home, const char *name)
{
    fa_state state;
    fa_error err;
    if (!fa_state_peek(&state, fa_run_directory(home, name).text, &err) ||
        (state.has_run && !fa_erase_open_round(&state, &err))) {
        fa_log(FA_LOG_WARNING, "cannot erase the last updates of run '%s': %s", name, err.message);
    }
    fa_state_close(&state);
}

static bool remove_file(const char *directory, const char *name, fa_error *err)
{
    return fa_fs_remove(fa_path_of("%s/%s", directory, name).text, err);
}

static bool remove_if_ours(void *directory, const char *name, fa_error *err)
{
    static const char *const named[] = {FA_LATEST ".safetensors", FA_BEST ".safetensors", "history.log",
                                        "evaluations.log", "cohort.log"};
    bool ours = isdigit((unsigned char)*name);
    for (size_t i = 0; i < FA_COUNT(named); i++) {
        ours |= strcmp(name, named[i]) == 0;
    }
    return !ours || remove_file(directory, name, err);
}

static bool empty_folder(const char *home, const char *name, fa_error *err)
{
    fa_path folder = fa_path_of("%s/%s", home, name);
    if (!fa_fs_list(folder.text, remove_if_ours, folder.text, err)) {
        return err->code == FA_NOT_FOUND;
    }
    return rmdir(folder.text) == 0 || fa_fs_sync_directory(folder.text, err);
}

/* It shares its directory with the daemon's files, and perhaps with the operator's. */
static bool remove_first(const char *home, fa_error *err)
{
    return empty_folder(home, "models", err) && empty_folder(home, "rounds", err) &&
           empty_folder(home, "journal", err) && remove_file(home, "journal.witness", err) &&
           remove_file(home, FA_ACCOUNT_FILE, err) && remove_file(home, "run.controls", err) &&
           remove_file(home, FA_CLOCKS_FILE, err) && remove_file(home, "run.json", err) &&
           fa_fs_sync_directory(home, err);
}

static int remove_entry(const char *path, const struct stat *unused, int kind, struct FTW *place)
{
    (void)unused, (void)kind, (void)place;
    return remove(path);
}

bool fa_archive_remove(const char *home, const char *name, fa_error *err)
{
    if (fa_is_first_run(name)) {
        return remove_first(home, err);
    }
    fa_path directory = fa_run_directory(home, name);
    /* Links are removed, never followed. */
    if (nftw(directory.text, remove_entry, OPEN_DIRECTORIES, FTW_DEPTH | FTW_PHYS) != 0) {
        return errno == ENOENT || errno == ENOTDIR || fa_fail_errno(err, "cannot remove %s", directory.text);
    }
    return fa_fs_sync_directory(fa_path_of("%s/runs", home).text, err);
}

/* ---- Downloads */

static bool open_version(fa_archived_version *archived, const fa_state *state, uint64_t number,
                         const fa_run_options *defaults, const fa_factory *factory, fa_error *err)
{
    fa_run_options config = *defaults;
    if (!fa_fixed_restore(state->fixed, &config, err)) {
        return false;
    }
    fa_schema_rules rules = fa_rules_for_schema(&config.aggregate, factory);
    fa_model *model = NULL;
    archived->fixed = json_incref(state->fixed); /* the schema borrows its patterns */
    archived->version = fa_version_open(state, number, &model, err);
    archived->schema = archived->version ? fa_schema_create(model, &rules, err) : NULL;
    fa_model_free(model);
    return archived->schema != NULL;
}

bool fa_archived_version_open(fa_archived_version *archived, const char *home, const fa_run_entry *entry,
                              uint64_t number, const fa_run_options *defaults, const fa_factory *factory,
                              fa_error *err)
{
    fa_state state;
    bool ok = fa_state_peek(&state, fa_run_directory(home, entry->name).text, err) &&
              (strcmp(state.run_id.text, entry->id.text) == 0 || fa_fail(err, FA_NOT_FOUND, "it has gone")) &&
              open_version(archived, &state, number, defaults, factory, err);
    fa_state_close(&state);
    if (!ok && err->code == FA_NOT_FOUND) {
        return fa_fail(err, FA_NOT_FOUND, "run '%s' has ended, and keeps no version %" PRIu64, entry->name,
                       number);
    }
    return ok;
}

void fa_archived_version_close(fa_archived_version *archived)
{
    fa_version_release(archived->version);
    fa_schema_free(archived->schema);
    json_decref(archived->fixed);
}
