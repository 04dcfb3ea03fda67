/* Opens a model by what its file holds, whatever the file is called. */
#include <sys/stat.h>

#include "core/files/folder.h"
#include "core/files/foreign.h"
#include "core/files/mapping.h"
#include "core/files/npz.h"
#include "core/files/safetensors.h"
#include "core/files/shards.h"

static bool read_content(fa_model *model, fa_mapping *file, const char *path, fa_error *err)
{
    const void *bytes = file->bytes;
    size_t size = file->size;
    if (fa_safetensors_recognise(bytes, size)) {
        return fa_mapping_give(file, model, err) && fa_safetensors_read(model, bytes, size, err);
    }
    if (fa_npz_recognise(bytes, size)) {
        return fa_npz_read(model, bytes, size, err);
    }
    if (fa_shards_recognise(bytes, size)) {
        return fa_shards_read(model, bytes, size, path, err);
    }
    fa_foreign_explain(bytes, size, err);
    return false;
}

static bool read_file(fa_model *model, const char *path, fa_error *err)
{
    fa_mapping file;
    if (!fa_mapping_open(&file, path, err)) {
        return false;
    }
    bool ok = read_content(model, &file, path, err) || fa_fail_within(err, "%s", path);
    fa_mapping_close(&file);
    return ok;
}

static bool read_path(fa_model *model, const char *path, fa_error *err)
{
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISDIR(status.st_mode)) {
        return read_file(model, path, err);
    }
    fa_path file;
    return fa_folder_find_model(path, &file, err) && read_file(model, file.text, err);
}

fa_model *fa_model_load(const char *path, fa_error *err)
{
    fa_model *model = fa_model_create(err);
    if (model && !read_path(model, path, err)) {
        fa_model_free(model);
        return NULL;
    }
    return model;
}
