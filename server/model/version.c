#include "server/model/version.h"

#include <stdlib.h>

#include "core/fs.h"

static atomic_size_t unshared_deltas;

/* A version that the run holds is shared by all downloads. Any other has been opened for one call. */
static bool is_shared(const fa_version *version)
{
    return version->notes != NULL;
}

static void close_delta(const fa_version *version, int fd)
{
    if (fd >= 0) {
        fa_fs_close(fd);
        unshared_deltas -= !is_shared(version);
    }
}

bool fa_version_take_delta(fa_version *version, size_t age, int fd)
{
    int none = -1;
    bool is_too_many = !is_shared(version) && ++unshared_deltas > FA_MAX_UNSHARED_DELTAS;
    if (is_too_many || !atomic_compare_exchange_strong(&version->delta_fds[age], &none, fd)) {
        close_delta(version, fd);
    }
    return version->delta_fds[age] >= 0;
}

fa_version *fa_version_retain(fa_version *version)
{
    version->references++;
    return version;
}

void fa_version_release(fa_version *version)
{
    if (version && --version->references == 0) {
        fa_fs_close(version->fd);
        for (size_t age = 0; age < FA_MAX_DELTA_CHAIN; age++) {
            close_delta(version, version->delta_fds[age]);
        }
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
