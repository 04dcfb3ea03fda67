#include "server/model/version.h"

#include <stdlib.h>

#include "core/fs.h"

fa_version *fa_version_retain(fa_version *version)
{
    version->references++;
    return version;
}

void fa_version_release(fa_version *version)
{
    if (version && --version->references == 0) {
        fa_fs_close(version->fd);
        free(version->notes);
        free(version);
    }
}

bool fa_version_read(const fa_version *version, const fa_entry *entry, uint64_t first, size_t count, void *to,
                     fa_error *err)
{
    size_t size = fa_dtype_size(entry->tensor->dtype);
    return fa_fs_read(version->fd, to, count * size, version->data_offset + entry->offset + first * size,
                      err);
}
