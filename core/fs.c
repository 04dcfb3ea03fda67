#include "core/fs.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "core/checked.h"
#include "core/pager.h"

fa_path fa_path_of(const char *format, ...)
{
    fa_path path;
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(path.text, sizeof path.text, format, arguments);
    va_end(arguments);
    if (length < 0 || (size_t)length >= sizeof path.text) {
        path.text[0] = '\0';
    }
    return path;
}

fa_path fa_path_nearest(const char *path)
{
    fa_path nearest = fa_path_of("%s", path);
    for (size_t depth = 0; depth < PATH_MAX / 2 && access(nearest.text, F_OK) != 0 && errno == ENOENT;
         depth++) {
        nearest = fa_path_of("%s", dirname(nearest.text));
    }
    return nearest;
}

int fa_fs_open(const char *path, int flags, fa_error *err)
{
    int fd = open(path, flags | O_CLOEXEC, 0600);
    if (fd < 0) {
        fa_fail_errno(err, "cannot %s %s", flags & O_CREAT ? "create" : "open", path);
    }
    return fd;
}

void fa_fs_close(int fd)
{
    if (fd >= 0) {
        close(fd);
    }
}

bool fa_fs_size(int fd, uint64_t *size, fa_error *err)
{
    struct stat status;
    if (fstat(fd, &status) != 0) {
        return fa_fail_errno(err, "cannot find its size");
    }
    *size = (uint64_t)status.st_size;
    return true;
}

bool fa_fs_read(int fd, void *data, size_t size, uint64_t offset, fa_error *err)
{
    for (size_t done = 0; done < size;) {
        char *next = (char *)data + done;
        ssize_t step = pread(fd, next, fa_pager_slice(next, size - done), (off_t)(offset + done));
        if (step == 0) {
            return fa_fail(err, FA_CORRUPT, "the file is cut short");
        }
        if (step < 0 && errno != EINTR) {
            return fa_fail_errno(err, "cannot read");
        }
        done += step > 0 ? (size_t)step : 0;
    }
    return true;
}

bool fa_fs_scan(const char *path, bool (*take)(void *context, const void *data, size_t size, fa_error *err),
                void *context, fa_error *err)
{
    char scratch[64 << 10];
    uint64_t size = 0;
    int fd = fa_fs_open(path, O_RDONLY, err);
    bool ok = fd >= 0 && (fa_fs_size(fd, &size, err) || fa_fail_within(err, "%s", path));
    for (uint64_t at = 0; ok && at < size; at += sizeof scratch) {
        size_t piece = fa_min(size - at, sizeof scratch);
        ok = (fa_fs_read(fd, scratch, piece, at, err) || fa_fail_within(err, "%s", path)) &&
             take(context, scratch, piece, err);
    }
    fa_fs_close(fd);
    return ok;
}

bool fa_fs_write(int fd, const void *data, size_t size, uint64_t offset, fa_error *err)
{
    for (size_t done = 0; done < size;) {
        const char *next = (const char *)data + done;
        ssize_t step = pwrite(fd, next, fa_pager_slice(next, size - done), (off_t)(offset + done));
        if (step < 0 && errno != EINTR) {
            return fa_fail_errno(err, "cannot write");
        }
        done += step > 0 ? (size_t)step : 0;
    }
    return true;
}

bool fa_fs_truncate(int fd, uint64_t size, fa_error *err)
{
    return ftruncate(fd, (off_t)size) == 0 || fa_fail_errno(err, "cannot truncate");
}

bool fa_fs_sync(int fd, fa_error *err)
{
    return fdatasync(fd) == 0 || fa_fail_errno(err, "cannot sync");
}

bool fa_fs_space(const char *path, fa_space *space, fa_error *err)
{
    struct statvfs disk;
    if (statvfs(path, &disk) != 0) {
        return fa_fail_errno(err, "cannot find the free space of %s", path);
    }
    /* A file system with no set size, such as ramfs, reports no blocks. */
    *space = disk.f_blocks > 0 ? (fa_space){disk.f_blocks * disk.f_frsize, disk.f_bavail * disk.f_frsize}
                               : (fa_space){UINT64_MAX, UINT64_MAX};
    if (disk.f_files > 0 && disk.f_favail == 0) {
        space->free = 0; /* with no inode left, no new file can use the blocks */
    }
    return true;
}

bool fa_fs_move(const char *from, const char *to, fa_error *err)
{
    return rename(from, to) == 0 || fa_fail_errno(err, "cannot move %s to %s", from, to);
}

bool fa_fs_sync_directory(const char *path, fa_error *err)
{
    int fd = fa_fs_open(path, O_RDONLY | O_DIRECTORY, err);
    if (fd < 0) {
        return false;
    }
    /* Some network and shared file systems have no way to sync a directory. */
    bool ok = fsync(fd) == 0 || fa_fs_is_unsupported(errno) || fa_fail_errno(err, "cannot sync %s", path);
    close(fd);
    return ok;
}

static bool sync_parent(const char *path, fa_error *err)
{
    fa_path copy = fa_path_of("%s", path);
    return fa_fs_sync_directory(dirname(copy.text), err);
}

static bool make_one_directory(const char *path, mode_t mode, fa_error *err)
{
    struct stat status;
    if (stat(path, &status) == 0) {
        return S_ISDIR(status.st_mode) || fa_fail(err, FA_IO, "%s is not a directory", path);
    }
    if (mkdir(path, mode) != 0 && errno != EEXIST) {
        return fa_fail_errno(err, "cannot create directory %s", path);
    }
    return sync_parent(path, err);
}

static bool make_with_parents(const char *path, mode_t mode, fa_error *err)
{
    for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
        if (slash > path &&
            !make_one_directory(fa_path_of("%.*s", (int)(slash - path), path).text, 0777, err)) {
            return false;
        }
    }
    return make_one_directory(path, mode, err);
}

bool fa_fs_make_directory(const char *path, fa_error *err)
{
    return make_with_parents(path, 0777, err);
}

bool fa_fs_make_private_directory(const char *path, fa_error *err)
{
    return make_with_parents(path, 0700, err);
}

bool fa_fs_make_private(const char *path, fa_error *err)
{
    struct stat status;
    if (stat(path, &status) != 0) {
        return errno == ENOENT || fa_fail_errno(err, "cannot find the mode of %s", path);
    }
    bool is_ordinary = S_ISREG(status.st_mode) || S_ISDIR(status.st_mode);
    return !is_ordinary || !(status.st_mode & (S_IRWXG | S_IRWXO)) ||
           chmod(path, status.st_mode & S_IRWXU) == 0 ||
           fa_fail_errno(err, "cannot make %s private to its owner", path);
}

bool fa_fs_is_unsupported(int number)
{
    return number == EOPNOTSUPP || number == ENOSYS || number == EINVAL || number == EPERM;
}

bool fa_fs_remove(const char *path, fa_error *err)
{
    return unlink(path) == 0 || errno == ENOENT || fa_fail_errno(err, "cannot remove %s", path);
}

bool fa_fs_list(const char *path, bool (*visit)(void *context, const char *name, fa_error *err),
                void *context, fa_error *err)
{
    DIR *directory = opendir(path);
    if (!directory) {
        return fa_fail_errno(err, "cannot list %s", path);
    }
    bool ok = true;
    while (ok) {
        errno = 0;
        const struct dirent *entry = readdir(directory);
        if (!entry) {
            ok = errno == 0 || fa_fail_errno(err, "cannot list %s", path);
            break;
        }
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0) {
            ok = visit(context, entry->d_name, err);
        }
    }
    closedir(directory);
    return ok;
}

static bool begin(fa_temp_file *file, const char *path, mode_t mode, fa_error *err)
{
    file->size = 0;
    file->path = fa_path_of("%s", path);
    /* The process id keeps two programs that save to one name out of each other's temporary file. */
    file->temp_path = fa_path_of("%s.%d" FA_TEMP_FILE_SUFFIX, path, getpid());
    file->fd = open(file->temp_path.text, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, mode);
    return file->fd >= 0 || fa_fail_errno(err, "cannot create %s", path);
}

bool fa_temp_file_begin(fa_temp_file *file, const char *path, fa_error *err)
{
    return begin(file, path, 0600, err);
}

bool fa_temp_file_begin_shared(fa_temp_file *file, const char *path, fa_error *err)
{
    return begin(file, path, 0666, err);
}

bool fa_temp_file_append(fa_temp_file *file, const void *data, size_t size, fa_error *err)
{
    if (!fa_fs_write(file->fd, data, size, file->size, err)) {
        return fa_fail_within(err, "%s", file->path.text);
    }
    file->size += size;
    return true;
}

static bool append_piece(void *file, const void *data, size_t size, fa_error *err)
{
    return fa_temp_file_append(file, data, size, err);
}

bool fa_temp_file_append_file(fa_temp_file *file, const char *path, fa_error *err)
{
    return fa_fs_scan(path, append_piece, file, err);
}

bool fa_temp_file_end(fa_temp_file *file, bool keep, fa_error *err)
{
    keep = keep && (fa_fs_sync(file->fd, err) || fa_fail_within(err, "%s", file->path.text));
    close(file->fd);
    keep = keep && (rename(file->temp_path.text, file->path.text) == 0 ||
                    fa_fail_errno(err, "cannot create %s", file->path.text));
    if (!keep) {
        unlink(file->temp_path.text);
        return false;
    }
    return sync_parent(file->path.text, err);
}

bool fa_temp_file_text(const char *path, const char *text, fa_error *err)
{
    fa_temp_file file;
    if (!fa_temp_file_begin(&file, path, err)) {
        return false;
    }
    bool ok = fa_temp_file_append(&file, text, strlen(text), err) && fa_temp_file_append(&file, "\n", 1, err);
    return fa_temp_file_end(&file, ok, err);
}
