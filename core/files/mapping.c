#include "core/files/mapping.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "core/fs.h"
#include "core/pager.h"

static bool map_descriptor(fa_mapping *file, int fd, fa_error *err)
{
    struct stat status;
    if (fstat(fd, &status) != 0) {
        return fa_fail_errno(err, "cannot examine it");
    }
    if (!S_ISREG(status.st_mode)) {
        return fa_fail(err, FA_INVALID, "it is not a regular file; save the model to one first");
    }
    file->size = (size_t)status.st_size;
    file->bytes = file->size > 0 ? fa_pager_map_file(fd, file->size, err) : NULL;
    return file->bytes || file->size == 0;
}

bool fa_mapping_open(fa_mapping *file, const char *path, fa_error *err)
{
    /* Without O_NONBLOCK, opening a named pipe would wait for a writer. */
    int fd = fa_fs_open(path, O_RDONLY | O_NONBLOCK, err);
    bool ok = fd >= 0 && (map_descriptor(file, fd, err) || fa_fail_within(err, "%s", path));
    fa_fs_close(fd);
    return ok;
}

void fa_mapping_close(fa_mapping *file)
{
    fa_pager_free(file->bytes, file->size);
}

bool fa_mapping_give(fa_mapping *file, fa_model *model, fa_error *err)
{
    fa_mapping given = *file;
    *file = (fa_mapping){0};
    return fa_model_own(model, given.bytes, given.size, err);
}
