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
