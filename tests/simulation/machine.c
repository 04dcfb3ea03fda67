#include "machine.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "core/checked.h"
#include "core/clock.h"
#include "kernels/factory.h"
#include "server/base/disk_workers.h"
#include "story.h"

#define WRAPPED(function) __typeof__(function) __real_##function, __wrap_##function

WRAPPED(malloc);
WRAPPED(calloc);
WRAPPED(realloc);
WRAPPED(madvise);
WRAPPED(fa_disk_workers_create);
WRAPPED(fa_disk_workers_free);
WRAPPED(fa_factory_create);
WRAPPED(fa_factory_free);
WRAPPED(pread);
WRAPPED(pwrite);
WRAPPED(ftruncate);
WRAPPED(fsync);
WRAPPED(fdatasync);
WRAPPED(rename);
WRAPPED(unlink);
WRAPPED(mkdir);
WRAPPED(symlink);
WRAPPED(link);
WRAPPED(statvfs);
WRAPPED(getrandom);
WRAPPED(clock_gettime);
int __real_open(const char *path, int flags, ...);
int __wrap_open(const char *path, int flags, mode_t mode);
int __wrap_fcntl(int fd, int command, ...);

static machine self;

machine *the_machine(void)
{
    return &self;
}

static bool inject(int error, const char *what, const char *path)
{
    story_tell("    fault: %s %s", what, path);
    self.faults++;
    errno = error;
    return true;
}

static bool disk_fails(const char *what, const char *path)
{
    if (!self.watching) {
        return false;
    }
    if (!self.dead && self.fuse > 0 && --self.fuse == 0) {
        story_tell("the process dies in %s %s", what, path);
        self.dead = true;
    }
    errno = EIO;
    return self.dead || (chance_one_in(&self.dice, self.disk_odds) && inject(EIO, what, path));
}

/* ---- Memory */

static bool memory_fails(void)
{
    return self.watching && chance_one_in(&self.dice, self.memory_odds) && inject(ENOMEM, "allocation", "");
}

void *__wrap_malloc(size_t size)
{
    return memory_fails() ? NULL : __real_malloc(size);
}

void *__wrap_calloc(size_t count, size_t size)
{
    return memory_fails() ? NULL : __real_calloc(count, size);
}

void *__wrap_realloc(void *memory, size_t size)
{
    return memory_fails() ? NULL : __real_realloc(memory, size);
}

/* Huge pages would be cleared at every start, for a model of a few bytes. */
int __wrap_madvise(void *memory, size_t size, int advice)
{
    return advice == MADV_DONTNEED ? __real_madvise(memory, size, advice) : 0;
}

/* ---- What a start can do without */

/* One factory serves every start, since making it would take half of the time. */
fa_factory *__wrap_fa_factory_create(fa_backend backend, fa_error *err)
{
    static fa_factory *factory;
    bool was_watching = self.watching;
    self.watching = false;
    factory = factory ? factory : __real_fa_factory_create(backend, err);
    self.watching = was_watching;
    return factory;
}

void __wrap_fa_factory_free(fa_factory *factory)
{
    (void)factory;
}

/* The simulation does the workers' jobs itself. */
fa_disk_workers *__wrap_fa_disk_workers_create(fa_error *err)
{
    (void)err;
    return story_allocate(NULL, 0);
}

void __wrap_fa_disk_workers_free(fa_disk_workers *workers)
{
    free(workers);
}

/* ---- Contents */

int __wrap_open(const char *path, int flags, mode_t mode)
{
    /* What is resident differs from one play to the next. A pager that cannot tell drops pages every time. */
    if (strcmp(path, "/proc/self/statm") == 0) {
        errno = ENOENT;
        return -1;
    }
    int fd = disk_fails("open", path) ? -1 : __real_open(path, flags, mode);
    bool has_name = (flags & O_TMPFILE) != O_TMPFILE; /* nothing of a scratch file survives the process */
    if (fd >= 0 && self.watching && has_name) {
        EXPECT(fd < MOST_DESCRIPTORS, "descriptors are leaking");
        node *file = platter_find(self.disk, path);
        self.open_files[fd] = file ? file : platter_add_file(self.disk, path);
        if (flags & O_TRUNC) {
            platter_resize(self.open_files[fd], 0);
        }
    }
    return fd;
}

/* The store sets O_DIRECT, which some kernels allow in memory and some do not, and takes a lock that has no
 * rival. */
int __wrap_fcntl(int fd, int command, ...)
{
    (void)fd;
    EXPECT(command == F_SETFL || command == F_OFD_SETLK, "fcntl %d is not simulated", command);
    return 0;
}

ssize_t __wrap_pread(int fd, void *data, size_t size, off_t offset)
{
    return disk_fails("read", "") ? -1 : __real_pread(fd, data, size, offset);
}

static bool has_no_room(int fd, size_t end)
{
    struct stat status;
    return self.full && fstat(fd, &status) == 0 && end > (size_t)status.st_size &&
           inject(ENOSPC, "full disk", "");
}

ssize_t __wrap_pwrite(int fd, const void *data, size_t size, off_t offset)
{
    if (!self.watching) {
        return __real_pwrite(fd, data, size, offset);
    }
    /* Some are cut short, so that the next may fail with part of a record written. */
    size = size > 0 && chance_one_in(&self.dice, 8) ? chance_between(&self.dice, 1, size) : size;
    if (disk_fails("write", "") || has_no_room(fd, (size_t)offset + size)) {
        return -1;
    }
    platter_write(self.open_files[fd], data, size, (size_t)offset);
    return __real_pwrite(fd, data, size, offset);
}

int __wrap_ftruncate(int fd, off_t size)
{
    if (disk_fails("truncate", "")) {
        return -1;
    }
    platter_resize(self.open_files[fd], (size_t)size);
    return __real_ftruncate(fd, size);
}

int __wrap_fsync(int fd)
{
    if (!disk_fails("sync", "") && !(chance_one_in(&self.dice, self.sync_odds) && inject(EIO, "sync", ""))) {
        platter_sync(self.disk, self.open_files[fd]);
        return 0;
    }
    if (!self.dead) {
        platter_fail_sync(self.disk, self.open_files[fd]);
    }
    return -1;
}

int __wrap_fdatasync(int fd)
{
    return __wrap_fsync(fd);
}

/* ---- Names */

int __wrap_rename(const char *from, const char *to)
{
    if (disk_fails("rename to", to) || __real_rename(from, to) != 0) {
        return -1;
    }
    platter_rename(self.disk, from, to);
    return 0;
}

int __wrap_unlink(const char *path)
{
    if (disk_fails("unlink", path) || __real_unlink(path) != 0) {
        return -1;
    }
    platter_remove(self.disk, path);
    return 0;
}

int __wrap_mkdir(const char *path, mode_t mode)
{
    int result = disk_fails("mkdir", path) ? -1 : __real_mkdir(path, mode);
    if (result == 0 && self.watching) {
        platter_add_directory(self.disk, path);
    }
    return result;
}

int __wrap_symlink(const char *target, const char *path)
{
    int result = disk_fails("symlink", path) ? -1 : __real_symlink(target, path);
    if (result == 0 && self.watching) {
        platter_add_link(self.disk, path, target);
    }
    return result;
}

int __wrap_link(const char *target, const char *path)
{
    EXPECT(false, "%s is a hard link to %s, though this disk has symbolic links", path, target);
    return -1;
}

/* ---- What would differ from one run to the next */

int __wrap_statvfs(const char *path, struct statvfs *disk)
{
    (void)path;
    *disk = (struct statvfs){.f_frsize = FA_KIB, .f_blocks = FA_GIB, .f_bavail = self.full ? 0 : FA_GIB};
    return 0;
}

ssize_t __wrap_getrandom(void *data, size_t size, unsigned flags)
{
    (void)flags;
    chance source = {self.entropy++};
    for (size_t i = 0; i < size; i++) {
        ((uint8_t *)data)[i] = (uint8_t)chance_next(&source);
    }
    return (ssize_t)size;
}

int __wrap_clock_gettime(clockid_t clock, struct timespec *now)
{
    (void)clock;
    *now = fa_timespec(self.now);
    return 0;
}
