#include "core/files/folder.h"

#include <fnmatch.h>
#include <stdio.h>

#include "core/checked.h"

typedef struct {
    const char *pattern;
    bool needs_index;
} model_candidate;

/* In order of preference. The last two are there so that loading one explains what is wrong with it. */
static const model_candidate candidates[] = {
    {"model.safetensors"},
    {"model.safetensors.index.json"},
    {"*.safetensors.index*.json"},
    {"*-[0-9]*-of-[0-9]*.safetensors", .needs_index = true},
    {"*.safetensors"},
    {"*model.bin"},
    {"*model.bin.index.json"},
};

typedef struct {
    size_t rank; /* of the best candidate so far */
    char name[NAME_MAX + 1], rival[NAME_MAX + 1];
} search;

static bool consider(void *context, const char *name, fa_error *err)
{
    (void)err;
    search *best = context;
    size_t rank = 0;
    while (rank < FA_COUNT(candidates) && fnmatch(candidates[rank].pattern, name, FNM_PERIOD) != 0) {
        rank++;
    }
    if (rank < best->rank) {
        *best = (search){.rank = rank};
        snprintf(best->name, sizeof best->name, "%s", name);
    } else if (rank == best->rank) {
        snprintf(best->rival, sizeof best->rival, "%s", name);
    }
    return true;
}

bool fa_folder_find_model(const char *folder, fa_path *file, fa_error *err)
{
    search best = {.rank = FA_COUNT(candidates)};
    if (!fa_fs_list(folder, consider, &best, err)) {
        return false;
    }
    if (best.rank == FA_COUNT(candidates)) {
        return fa_fail(err, FA_INVALID,
                       "%s is a folder with no model.safetensors or model.safetensors.index.json; name the "
                       "model's file",
                       folder);
    }
    if (candidates[best.rank].needs_index) {
        return fa_fail(err, FA_INVALID,
                       "%s has shards, such as %s, but no index; download model.safetensors.index.json too",
                       folder, best.name);
    }
    if (*best.rival) {
        return fa_fail(err, FA_INVALID, "%s holds several models, such as %s and %s; name one of them",
                       folder, best.name, best.rival);
    }
    *file = fa_path_of("%s/%s", folder, best.name);
    return true;
}
