#include "core/files/shards.h"

#include <jansson.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>

#include "core/compare.h"
#include "core/files/foreign.h"
#include "core/files/json_budget.h"
#include "core/files/mapping.h"
#include "core/files/npz.h"
#include "core/files/safetensors.h"
#include "core/fs.h"
#include "core/pager.h"

enum {
    MAX_INDEX_BYTES = FA_SAFETENSORS_MAX_HEADER
};

bool fa_shards_recognise(const void *file, size_t size)
{
    return size <= MAX_INDEX_BYTES && fa_foreign_first_character(file, size) == '{';
}

/* Only the name is checked, not where it leads: in a Hugging Face cache every file is a link out of its
 * folder. */
static bool stays_inside(const char *name)
{
    return *name && *name != '/' && !strstr(fa_path_of("/%s/", name).text, "/../") &&
           strlen(name) <= NAME_MAX;
}

static bool read_content(fa_model *model, fa_mapping *shard, fa_error *err)
{
    const void *bytes = shard->bytes;
    size_t size = shard->size;
    if (fa_safetensors_recognise(bytes, size)) {
        return fa_mapping_give(shard, model, err) && fa_safetensors_read(model, bytes, size, err);
    }
    if (fa_npz_recognise(bytes, size)) { /* the only zip files that come in shards are PyTorch's */
        return fa_fail(err, FA_INVALID, FA_PICKLE_ADVICE);
    }
    fa_foreign_explain(bytes, size, err);
    return false;
}

static bool read_shard(fa_model *model, const char *folder, const char *name, fa_error *err)
{
    if (!stays_inside(name)) {
        return fa_fail(err, FA_INVALID, "shard '%.200s' is not a file inside the model's folder", name);
    }
    fa_mapping shard;
    if (!fa_mapping_open(&shard, fa_path_of("%s/%s", folder, name).text, err)) {
        return err->code == FA_NOT_FOUND
                   ? fa_fail(err, FA_NOT_FOUND, "shard %s is missing; download the whole folder", name)
                   : false;
    }
    bool ok = read_content(model, &shard, err) || fa_fail_within(err, "shard %s", name);
    fa_mapping_close(&shard);
    fa_pager_trim(); /* reading a header may have mapped much around it */
    return ok;
}

/* Each tensor's shard, sorted, so that a shard's repeats are together. */
static bool list_shards(json_t *weight_map, const char **shards, fa_error *err)
{
    size_t count = 0;
    const char *tensor;
    const json_t *shard;
    json_object_foreach (weight_map, tensor, shard) {
        if (!json_is_string(shard)) {
            return fa_fail(err, FA_CORRUPT, "it names no shard for tensor '%.200s'", tensor);
        }
        shards[count++] = json_string_value(shard);
    }
    qsort(shards, count, sizeof *shards, fa_compare_texts);
    return true;
}

static bool read_shards(fa_model *model, json_t *weight_map, const char *folder, fa_error *err)
{
    size_t count = json_object_size(weight_map);
    const char **shards = calloc(count, sizeof *shards);
    if (!shards) {
        return fa_fail_memory(err);
    }
    bool ok = list_shards(weight_map, shards, err);
    for (size_t i = 0; ok && i < count; i++) {
        if (i == 0 || fa_compare_texts(&shards[i - 1], &shards[i]) != 0) {
            ok = read_shard(model, folder, shards[i], err);
        }
    }
    free(shards);
    return ok;
}

static bool check_complete(const fa_model *model, json_t *weight_map, fa_error *err)
{
    const char *tensor;
    const json_t *shard;
    json_object_foreach (weight_map, tensor, shard) {
        if (!fa_model_find(model, tensor)) {
            return fa_fail(err, FA_CORRUPT,
                           "tensor '%.200s' is not in shard %s; the index and the shards may be from "
                           "different revisions",
                           tensor, json_string_value(shard));
        }
    }
    return true;
}

/* Only text is kept. The numbers there, such as total_size, describe the shards rather than the model. */
static bool copy_metadata(fa_model *model, json_t *metadata, fa_error *err)
{
    const char *key;
    const json_t *value;
    json_object_foreach (metadata, key, value) {
        if (json_is_string(value) && !fa_model_set_metadata(model, key, json_string_value(value), err)) {
            return false;
        }
    }
    return true;
}

static bool read_index(fa_model *model, const json_t *index, const char *folder, fa_error *err)
{
    json_t *weight_map = json_object_get(index, "weight_map");
    if (json_object_size(weight_map) == 0) {
        return fa_fail(
            err, FA_INVALID,
            "it is JSON with no weight_map, so not an index of shards: perhaps a configuration, or an "
            "error from a download; name the model's folder or its safetensors file");
    }
    return read_shards(model, weight_map, folder, err) && check_complete(model, weight_map, err) &&
           copy_metadata(model, json_object_get(index, "metadata"), err);
}

bool fa_shards_read(fa_model *model, const void *index, size_t size, const char *index_path, fa_error *err)
{
    if (!fa_json_check_budget(index, size, err)) {
        return false;
    }
    size_t start = (size_t)((const char *)memchr(index, '{', size) - (const char *)index);
    json_error_t problem;
    json_t *parsed = json_loadb((const char *)index + start, size - start, JSON_REJECT_DUPLICATES, &problem);
    if (!parsed) {
        return fa_fail(err, FA_CORRUPT,
                       "it is JSON that is damaged or cut short (%s, on line %d); " FA_FETCH_AGAIN,
                       problem.text, problem.line);
    }
    fa_path copy = fa_path_of("%s", index_path);
    bool ok = read_index(model, parsed, dirname(copy.text), err);
    json_decref(parsed);
    return ok;
}
