#include "server/store/link.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "core/files/safetensors.h"
#include "server/store/version.h"

static fa_path link_path(const fa_state *state, const char *name)
{
    return fa_path_of("%s/%s.safetensors", state->models.text, name);
}

/* A hard link or a copy tells its version only by its metadata. */
static bool read_metadata(const fa_state *state, const fa_path *path, uint64_t *version)
{
    fa_error ignored;
    uint64_t data_offset;
    int fd = fa_fs_open(path->text, O_RDONLY, &ignored);
    json_t *metadata = fd >= 0 ? fa_safetensors_peek_metadata(fd, &data_offset, &ignored) : NULL;
    fa_fs_close(fd);
    const char *run = json_string_value(json_object_get(metadata, FA_META_RUN));
    const char *number = json_string_value(json_object_get(metadata, FA_META_VERSION));
    bool is_ours = run && number && strcmp(run, state->run_id.text) == 0;
    if (is_ours) {
        fa_parse_file_number(number, version);
    }
    json_decref(metadata);
    return is_ours;
}

bool fa_link_read(const fa_state *state, const char *name, uint64_t *version)
{
    fa_path path = link_path(state, name);
    char target[32] = "";
    if (readlink(path.text, target, sizeof target - 1) > 0) {
        return fa_version_parse_name(target, version);
    }
    return errno != ENOENT && read_metadata(state, &path, version);
}

/* Shares refuse links with many different errors. These are the ones that a copy would meet as well. */
static bool is_disk_failure(int number)
{
    return number == ENOSPC || number == EDQUOT || number == EIO || number == EEXIST;
}

static bool copy(const fa_path *target, const fa_path *path, fa_error *err)
{
    fa_temp_file temp;
    return fa_temp_file_begin_shared(&temp, path->text, err) &&
           fa_temp_file_end(&temp, fa_temp_file_append_file(&temp, target->text, err), err);
}

bool fa_link_set(const fa_state *state, const char *name, uint64_t version, fa_error *err)
{
    fa_path target = fa_model_path(state, version);
    fa_path path = link_path(state, name);
    fa_path temp = fa_path_of("%s" FA_TEMP_FILE_SUFFIX, path.text);
    unlink(temp.text);
    bool is_made = symlink(strrchr(target.text, '/') + 1, temp.text) == 0;
    if (!is_made && !is_disk_failure(errno)) {
        uint64_t present;
        if (fa_link_read(state, name, &present) && present == version) {
            return true;
        }
        is_made = link(target.text, temp.text) == 0;
        if (!is_made && !is_disk_failure(errno)) {
            return copy(&target, &path, err);
        }
    }
    return (is_made && rename(temp.text, path.text) == 0) ||
           fa_fail_errno(err, "cannot make the link %s", path.text);
}
