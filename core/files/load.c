/* Opens a model file by what it holds, whatever it is called. */
#include "core/model.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "core/files/foreign.h"
#include "core/files/safetensors.h"
#include "core/fs.h"
#include "core/pages.h"

typedef struct {
    void *bytes; /* NULL for an empty file */
    size_t size;
} mapping;

static bool map_descriptor(int fd, mapping *file, fa_error *err)
{
    struct stat status;
    if (fstat(fd, &status) != 0) {
        return fa_fail_errno(err, "cannot examine it");
    }
    if (!S_ISREG(status.st_mode)) {
        return fa_fail(err, FA_INVALID, "it is not a regular file; save the model to one first");
    }
    file->size = (size_t)status.st_size;
    file->bytes = file->size > 0 ? mmap(NULL, file->size, PROT_READ, MAP_PRIVATE, fd, 0) : NULL;
    return file->bytes != MAP_FAILED || fa_fail_errno(err, "cannot map it");
}

static bool map_file(const char *path, mapping *file, fa_error *err)
{
    /* Without O_NONBLOCK, opening a named pipe would wait for a writer. */
    int fd = fa_fs_open(path, O_RDONLY | O_NONBLOCK, err);
    bool ok = fd >= 0 && (map_descriptor(fd, file, err) || fa_fail_within(err, "%s", path));
    fa_fs_close(fd);
    return ok;
}

/* Takes over the mapping. */
static bool read_safetensors(fa_model *model, mapping file, fa_error *err)
{
    if (!fa_safetensors_recognise(file.bytes, file.size)) {
        fa_foreign_explain(file.bytes, file.size, err);
        fa_pages_unmap(file.bytes, file.size);
        return false;
    }
    return fa_model_own(model, file.bytes, file.size, err) &&
           fa_safetensors_read(model, file.bytes, file.size, err);
}

fa_model *fa_model_load(const char *path, fa_error *err)
{
    mapping file;
    fa_model *model = fa_model_create(err);
    if (model && !(map_file(path, &file, err) &&
                   (read_safetensors(model, file, err) || fa_fail_within(err, "%s", path)))) {
        fa_model_free(model);
        return NULL;
    }
    return model;
}
