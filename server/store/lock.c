#include "server/store/lock.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/fs.h"
#include "core/log.h"

struct fa_lock {
    int directory, file;
    fa_path path; /* of the file */
    bool removes_file;
};

static bool fail_in_use(const char *directory, fa_error *err)
{
    return fa_fail(err, FA_BUSY, "state directory %s is in use by another fedagg", directory);
}

/* A file system that cannot lock a directory at all leaves the work to the file's lock. */
static bool lock_directory(fa_lock *lock, const char *directory, fa_error *err)
{
    lock->directory = fa_fs_open(directory, O_RDONLY | O_DIRECTORY, err);
    return lock->directory >= 0 && (flock(lock->directory, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK ||
                                    fail_in_use(directory, err));
}

/* A daemon whose start was refused may have removed the file between our opening and our locking it. */
static bool is_in_place(const fa_lock *lock)
{
    struct stat status;
    return stat(lock->path.text, &status) == 0 || errno != ENOENT;
}

/* A full disk, or a share with no locks, is no reason to keep the daemon from serving. */
static bool go_without(const char *directory, fa_error *err)
{
    if (errno != ENOSPC && errno != EDQUOT && errno != ENOLCK && !fa_fs_is_unsupported(errno)) {
        return false;
    }
    fa_log(FA_LOG_WARNING, "%s; nothing keeps a daemon on another host out of %s", err->message, directory);
    return true;
}

static bool lock_file(fa_lock *lock, const char *directory, fa_lock_purpose purpose, fa_error *err)
{
    bool writes = purpose == FA_LOCK_TO_WRITE;
    bool is_new = access(lock->path.text, F_OK) != 0 && errno == ENOENT;
    if (is_new && !writes) {
        return true;
    }
    lock->file = fa_fs_open(lock->path.text, writes ? O_RDWR | O_CREAT : O_RDONLY, err);
    if (lock->file < 0) {
        return go_without(directory, err);
    }
    struct flock whole = {.l_type = writes ? F_WRLCK : F_RDLCK, .l_whence = SEEK_SET};
    if (fcntl(lock->file, F_OFD_SETLK, &whole) == 0) {
        lock->removes_file = is_new && is_in_place(lock);
        return is_in_place(lock) || fail_in_use(directory, err);
    }
    if (errno == EAGAIN || errno == EACCES) {
        return fail_in_use(directory, err);
    }
    fa_fail_errno(err, "cannot lock %s", lock->path.text);
    return go_without(directory, err);
}

fa_lock *fa_lock_take(const char *directory, fa_lock_purpose purpose, fa_error *err)
{
    fa_lock *lock = malloc(sizeof *lock);
    if (!lock) {
        fa_fail_memory(err);
        return NULL;
    }
    *lock = (fa_lock){.directory = -1, .file = -1, .path = fa_path_of("%s/fedagg.lock", directory)};
    if (!lock_directory(lock, directory, err) || !lock_file(lock, directory, purpose, err)) {
        fa_lock_release(lock);
        return NULL;
    }
    return lock;
}

void fa_lock_keep_file(fa_lock *lock)
{
    lock->removes_file = false;
}

void fa_lock_release(fa_lock *lock)
{
    if (!lock) {
        return;
    }
    if (lock->removes_file) {
        unlink(lock->path.text);
    }
    fa_fs_close(lock->file);
    fa_fs_close(lock->directory);
    free(lock);
}
