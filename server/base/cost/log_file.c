#include "server/base/cost/log_file.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "core/log.h"

static fa_path older_path(const fa_log_file *file)
{
    return fa_path_of("%s.1", file->path.text);
}

/* A crash may have cut the last line short, which must not spoil the next. */
static bool end_last_line(int fd, uint64_t size, fa_error *err)
{
    char last = '\n';
    return (size == 0 || fa_fs_read(fd, &last, 1, size - 1, err)) &&
           (last == '\n' || fa_fs_write(fd, "\n", 1, size, err));
}

static bool reopen(fa_log_file *file, fa_error *err)
{
    fa_log_file_close(file);
    file->fd = fa_fs_open(file->path.text, O_RDWR | O_APPEND | O_CREAT | O_NONBLOCK | O_NOCTTY, err);
    if (file->fd < 0) {
        return false;
    }
    struct stat status;
    if (fstat(file->fd, &status) != 0 || !S_ISREG(status.st_mode)) {
        fa_log_file_close(file);
        return fa_fail(err, FA_INVALID, "%s is not an ordinary file", file->path.text);
    }
    return end_last_line(file->fd, (uint64_t)status.st_size, err);
}

bool fa_log_file_open(fa_log_file *file, const char *path, uint64_t limit, fa_error *err)
{
    *file = (fa_log_file){.path = fa_path_of("%s", path), .fd = -1, .limit = limit};
    /* If the path is a link, it is the file that gets moved aside. */
    if (!reopen(file, err) ||
        !(realpath(path, file->path.text) || fa_fail_errno(err, "cannot find %s", path))) {
        return false;
    }
    fa_error exposed;
    if (!fa_fs_make_private(path, &exposed) || !fa_fs_make_private(older_path(file).text, &exposed)) {
        fa_log(FA_LOG_WARNING, "%s", exposed.message);
    }
    return true;
}

void fa_log_file_close(fa_log_file *file)
{
    fa_fs_close(file->fd);
    file->fd = -1;
}

static bool is_in_place(const fa_log_file *file)
{
    struct stat held;
    struct stat named;
    return file->fd >= 0 && fstat(file->fd, &held) == 0 && stat(file->path.text, &named) == 0 &&
           held.st_dev == named.st_dev && held.st_ino == named.st_ino;
}

static bool move_aside(fa_log_file *file, fa_error *err)
{
    return rename(file->path.text, older_path(file).text) == 0
               ? reopen(file, err)
               : fa_fail_errno(err, "cannot move %s aside", file->path.text);
}

bool fa_log_file_append(fa_log_file *file, const char *text, size_t size, fa_error *err)
{
    uint64_t end;
    if ((!is_in_place(file) && !reopen(file, err)) || !fa_fs_size(file->fd, &end, err)) {
        return false;
    }
    if (end > 0 && end + size > file->limit && (!move_aside(file, err) || !fa_fs_size(file->fd, &end, err))) {
        return false;
    }
    if (!fa_fs_write(file->fd, text, size, end, err)) {
        fa_error second;
        fa_fs_truncate(file->fd, end, &second);
        return false;
    }
    return true;
}
