#include "core/files/safetensors.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "core/checked.h"
#include "core/files/json_budget.h"
#include "core/fs.h"

enum {
    DATA_ALIGNMENT = 64
}; /* a cache line, and the widest vector */

/* Jansson's `_new` calls take over their value even when they fail, and fail on a NULL value or container. */

static json_t *describe_tensor(const fa_tensor *tensor, uint64_t begin, uint64_t end)
{
    json_t *shape = json_array();
    for (size_t axis = 0; axis < tensor->rank; axis++) {
        if (json_array_append_new(shape, json_integer((json_int_t)tensor->shape[axis])) != 0) {
            json_decref(shape);
            return NULL;
        }
    }
    return json_pack("{s:s, s:o, s:[I, I]}", "dtype", fa_safetensors_dtype(tensor->dtype), "shape", shape,
                     "data_offsets", (json_int_t)begin, (json_int_t)end);
}

static bool list_metadata(json_t *header, const fa_model *model)
{
    size_t count;
    const fa_text_pair *entries = fa_model_metadata(model, &count);
    bool ok = count == 0 || json_object_set_new(header, FA_RESERVED_NAME, json_object()) == 0;
    json_t *metadata = json_object_get(header, FA_RESERVED_NAME);
    for (size_t i = 0; ok && i < count; i++) {
        ok = json_object_set_new(metadata, entries[i].key, json_string(entries[i].value)) == 0;
    }
    return ok;
}

static bool list_tensors(json_t *header, const fa_model *model)
{
    uint64_t begin = 0;
    for (size_t i = 0; i < fa_model_count(model); i++) {
        const fa_tensor *tensor = &fa_model_tensors(model)[i];
        uint64_t end = begin + fa_tensor_dense_bytes(tensor);
        if (json_object_set_new(header, tensor->name, describe_tensor(tensor, begin, end)) != 0) {
            return false;
        }
        begin = end;
    }
    return true;
}

char *fa_safetensors_list(const fa_model *model, fa_error *err)
{
    json_t *header = json_object();
    char *text = list_tensors(header, model) ? json_dumps(header, JSON_COMPACT | JSON_EMBED) : NULL;
    json_decref(header);
    if (!text) {
        fa_fail_memory(err);
    }
    return text;
}

static bool write_padded(fa_temp_file *file, const char *text, fa_error *err)
{
    size_t length = strlen(text);
    uint64_t padded = fa_round_up(FA_SAFETENSORS_PREFIX + length, DATA_ALIGNMENT) - FA_SAFETENSORS_PREFIX;
    if (padded > FA_SAFETENSORS_MAX_HEADER) {
        return fa_fail(err, FA_LIMIT_EXCEEDED,
                       "%s: its header would be over the 100 MB that safetensors allows", file->path.text);
    }
    if (!fa_json_check_budget(text, length, err)) { /* or the file could not be read back */
        return fa_fail_within(err, "%s", file->path.text);
    }
    char spaces[DATA_ALIGNMENT];
    memset(spaces, ' ', sizeof spaces);
    return fa_temp_file_append(file, &padded, sizeof padded, err) &&
           fa_temp_file_append(file, text, length, err) &&
           fa_temp_file_append(file, spaces, padded - length, err);
}

/* Metadata can be megabytes, so it is measured first, and goes straight into its place. */
static char *join_header(const json_t *metadata, const char *listing)
{
    size_t size = json_dumpb(metadata, NULL, 0, JSON_COMPACT);
    char *text = size > 0 ? malloc(size + strlen(listing) + sizeof "}") : NULL;
    if (!text || json_dumpb(metadata, text, size, JSON_COMPACT) != size) {
        free(text);
        return NULL;
    }
    char *brace = text + size - 1;
    stpcpy(stpcpy(stpcpy(brace, json_object_size(metadata) > 0 && *listing ? "," : ""), listing), "}");
    return text;
}

bool fa_safetensors_write_header(fa_temp_file *file, const fa_model *annotated, const char *listing,
                                 fa_error *err)
{
    json_t *metadata = json_object();
    char *text = list_metadata(metadata, annotated) ? join_header(metadata, listing) : NULL;
    json_decref(metadata);
    bool written = text ? write_padded(file, text, err) : fa_fail_memory(err);
    free(text);
    return written;
}

/* Tensors that are next to each other in memory go out in one write. */
static bool write_data(fa_temp_file *file, const fa_model *model, fa_error *err)
{
    const char *run = NULL;
    size_t run_bytes = 0;
    for (size_t i = 0; i < fa_model_count(model); i++) {
        const fa_tensor *tensor = &fa_model_tensors(model)[i];
        size_t bytes = fa_tensor_dense_bytes(tensor);
        if (bytes > 0 && !tensor->values) {
            return fa_fail(err, FA_INVALID, "tensor '%s' has no values to save", tensor->name);
        }
        if (bytes > 0 && (!run || run + run_bytes != tensor->values)) {
            if (!fa_temp_file_append(file, run, run_bytes, err)) {
                return false;
            }
            run = tensor->values;
            run_bytes = 0;
        }
        run_bytes += bytes;
    }
    return fa_temp_file_append(file, run, run_bytes, err);
}

bool fa_safetensors_save(const fa_model *model, const char *listing, const fa_model *annotated,
                         const char *path, fa_error *err)
{
    fa_temp_file file;
    if (!fa_temp_file_begin_shared(&file, path, err)) {
        return false;
    }
    bool written =
        fa_safetensors_write_header(&file, annotated, listing, err) && write_data(&file, model, err);
    return fa_temp_file_end(&file, written, err);
}

bool fa_model_save(const fa_model *model, const char *path, fa_error *err)
{
    char *listing = fa_safetensors_list(model, err);
    bool saved = listing && fa_safetensors_save(model, listing, model, path, err);
    free(listing);
    return saved;
}
