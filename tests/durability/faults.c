/* Makes the daemon's allocations and file operations fail, each in its turn.
 *
 * A place is a call together with its callers. Each place fails once, and is then written to a file that
 * later processes read. So a test that retries and restarts until its work is done has failed every place on
 * its way.
 *
 *     FAULT_PLACES  that file; without it nothing fails
 *     FAULT_DEPTH   how many frames tell one place from another
 *     FAULT_SKIP    how often a place succeeds, in one process, before it fails
 *     FAULT_SYNCS   while a file of this name exists, every sync fails
 *     FAULT_LACKS   functions that always fail, as on a share that lacks them: "symlink,link,chmod"
 *     FAULT_PAGES   if 1, every array is paged, as those of a model far beyond --memory-limit are */
#include <dirent.h>
#include <errno.h>
#include <event2/event.h>
#include <execinfo.h>
#include <fcntl.h>
#include <protobuf-c/protobuf-c.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>
#include <xxhash.h>

#include "core/checked.h"
#include "core/pager.h"

enum {
    MOST_PLACES = 1 << 16,
    MOST_FRAMES = 32,
};

typedef struct {
    uint64_t hash, visits;
    bool has_failed;
} place;

static struct {
    pthread_mutex_t lock;
    bool is_loaded;
    FILE *file;
    uint64_t depth, skip;
    place places[MOST_PLACES];
} faults = {PTHREAD_MUTEX_INITIALIZER};

extern const char __executable_start[], etext[];

static place *place_of(uint64_t hash)
{
    size_t slot = hash % MOST_PLACES;
    while (faults.places[slot].hash != 0 && faults.places[slot].hash != hash) {
        slot = (slot + 1) % MOST_PLACES;
    }
    faults.places[slot].hash = hash;
    return &faults.places[slot];
}

static uint64_t setting(const char *name)
{
    const char *text = getenv(name);
    return text ? strtoull(text, NULL, 10) : 0;
}

static void load(void)
{
    const char *path = getenv("FAULT_PLACES");
    faults.is_loaded = true;
    faults.file = path ? fopen(path, "a+e") : NULL;
    faults.depth = setting("FAULT_DEPTH");
    faults.skip = setting("FAULT_SKIP");
    for (char line[256]; faults.file && fgets(line, sizeof line, faults.file);) {
        place_of(strtoull(line, NULL, 16))->has_failed = true;
    }
}

/* Of the frames from `caller` outward that are in the program, whose addresses are the same in each process.
 */
static uint64_t hash_stack(const void *caller)
{
    void *frames[MOST_FRAMES];
    int count = backtrace(frames, MOST_FRAMES);
    uint64_t offsets[MOST_FRAMES];
    size_t used = 0;
    for (int i = 0; i < count && used < faults.depth; i++) {
        uintptr_t frame = (uintptr_t)frames[i];
        if ((used > 0 || frames[i] == caller) && frame >= (uintptr_t)__executable_start &&
            frame < (uintptr_t)etext) {
            offsets[used++] = frame - (uintptr_t)__executable_start;
        }
    }
    return XXH3_64bits(offsets, used * sizeof *offsets);
}

static bool is_lacking(const char *function)
{
    const char *names = getenv("FAULT_LACKS");
    for (const char *at = names; at && (at = strstr(at, function)); at++) {
        if (at == names || at[-1] == ',') {
            return true;
        }
    }
    return false;
}

static bool fails(const char *function, const void *caller, int error)
{
    if (is_lacking(function)) {
        errno = EOPNOTSUPP;
        return true;
    }
    int before = errno;
    pthread_mutex_lock(&faults.lock);
    if (!faults.is_loaded) {
        load();
    }
    place *here = faults.file ? place_of(hash_stack(caller)) : NULL;
    bool failing = here && !here->has_failed && here->visits++ == faults.skip;
    if (failing) {
        here->has_failed = true;
        fprintf(faults.file, "%016lx %s %#lx\n", here->hash, function,
                (uintptr_t)caller - (uintptr_t)__executable_start);
        fflush(faults.file);
    }
    pthread_mutex_unlock(&faults.lock);
    errno = failing ? error : before;
    return failing;
}

static bool syncs_are_failing(void)
{
    const char *path = getenv("FAULT_SYNCS");
    bool failing = path && access(path, F_OK) == 0;
    errno = EIO;
    return failing;
}

#define WRAPPED(function) __typeof__(function) __real_##function, __wrap_##function
/* The result of the real call, or `failure`. */
#define CALL(function, error, failure, ...)                                                                  \
    (fails(#function, __builtin_return_address(0), error) ? (failure) : __real_##function(__VA_ARGS__))

WRAPPED(malloc);
WRAPPED(calloc);
WRAPPED(realloc);
WRAPPED(reallocarray);
WRAPPED(aligned_alloc);
WRAPPED(strdup);
WRAPPED(mmap);
WRAPPED(open_memstream);
WRAPPED(event_new);
WRAPPED(XXH3_createState);
WRAPPED(protobuf_c_message_unpack);
WRAPPED(pthread_create);
WRAPPED(opendir);
WRAPPED(fstat);
WRAPPED(pread);
WRAPPED(pwrite);
WRAPPED(sendfile);
WRAPPED(ftruncate);
WRAPPED(fsync);
WRAPPED(fdatasync);
WRAPPED(rename);
WRAPPED(unlink);
WRAPPED(mkdir);
WRAPPED(symlink);
WRAPPED(link);
WRAPPED(chmod);
WRAPPED(fchmod);
WRAPPED(statvfs);
WRAPPED(posix_fallocate);
WRAPPED(fa_pager_configure);
int __real_open(const char *path, int flags, ...);
int __wrap_open(const char *path, int flags, mode_t mode);

void __wrap_fa_pager_configure(const fa_pager_options *options)
{
    fa_pager_options least = {.directory = options->directory, .allowance = 0, .window = 1};
    __real_fa_pager_configure(setting("FAULT_PAGES") ? &least : options);
}

int __wrap_posix_fallocate(int fd, off_t offset, off_t size)
{
    return CALL(posix_fallocate, ENOSPC, ENOSPC, fd, offset, size);
}

void *__wrap_malloc(size_t size)
{
    return CALL(malloc, ENOMEM, NULL, size);
}

void *__wrap_calloc(size_t count, size_t size)
{
    return CALL(calloc, ENOMEM, NULL, count, size);
}

void *__wrap_realloc(void *memory, size_t size)
{
    return CALL(realloc, ENOMEM, NULL, memory, size);
}

void *__wrap_reallocarray(void *memory, size_t count, size_t size)
{
    return CALL(reallocarray, ENOMEM, NULL, memory, count, size);
}

void *__wrap_aligned_alloc(size_t alignment, size_t size)
{
    return CALL(aligned_alloc, ENOMEM, NULL, alignment, size);
}

char *__wrap_strdup(const char *text)
{
    return CALL(strdup, ENOMEM, NULL, text);
}

void *__wrap_mmap(void *at, size_t size, int protection, int flags, int fd, off_t offset)
{
    return CALL(mmap, ENOMEM, MAP_FAILED, at, size, protection, flags, fd, offset);
}

FILE *__wrap_open_memstream(char **text, size_t *size)
{
    return CALL(open_memstream, ENOMEM, NULL, text, size);
}

struct event *__wrap_event_new(struct event_base *loop, int fd, short what, event_callback_fn callback,
                               void *context)
{
    return CALL(event_new, ENOMEM, NULL, loop, fd, what, callback, context);
}

XXH3_state_t *__wrap_XXH3_createState(void)
{
    return CALL(XXH3_createState, ENOMEM, NULL, );
}

ProtobufCMessage *__wrap_protobuf_c_message_unpack(const ProtobufCMessageDescriptor *type,
                                                   ProtobufCAllocator *allocator, size_t size,
                                                   const uint8_t *data)
{
    /* An allocator that is given makes its own calls. */
    return allocator ? __real_protobuf_c_message_unpack(type, allocator, size, data)
                     : CALL(protobuf_c_message_unpack, ENOMEM, NULL, type, allocator, size, data);
}

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*body)(void *),
                          void *context)
{
    return CALL(pthread_create, EAGAIN, EAGAIN, thread, attributes, body, context);
}

int __wrap_open(const char *path, int flags, mode_t mode)
{
    return CALL(open, EIO, -1, path, flags, mode);
}

DIR *__wrap_opendir(const char *path)
{
    return CALL(opendir, EIO, NULL, path);
}

int __wrap_fstat(int fd, struct stat *status)
{
    return CALL(fstat, EIO, -1, fd, status);
}

ssize_t __wrap_pread(int fd, void *data, size_t size, off_t offset)
{
    return CALL(pread, EIO, -1, fd, data, size, offset);
}

ssize_t __wrap_pwrite(int fd, const void *data, size_t size, off_t offset)
{
    return CALL(pwrite, ENOSPC, -1, fd, data, size, offset);
}

ssize_t __wrap_sendfile(int to, int from, off_t *offset, size_t size)
{
    return CALL(sendfile, EIO, -1, to, from, offset, size);
}

int __wrap_ftruncate(int fd, off_t size)
{
    return CALL(ftruncate, EIO, -1, fd, size);
}

int __wrap_fsync(int fd)
{
    return syncs_are_failing() ? -1 : CALL(fsync, EIO, -1, fd);
}

int __wrap_fdatasync(int fd)
{
    return syncs_are_failing() ? -1 : CALL(fdatasync, EIO, -1, fd);
}

int __wrap_rename(const char *from, const char *to)
{
    return CALL(rename, EIO, -1, from, to);
}

int __wrap_unlink(const char *path)
{
    return CALL(unlink, EIO, -1, path);
}

int __wrap_mkdir(const char *path, mode_t mode)
{
    return CALL(mkdir, ENOSPC, -1, path, mode);
}

int __wrap_symlink(const char *target, const char *path)
{
    return CALL(symlink, ENOSPC, -1, target, path);
}

int __wrap_link(const char *target, const char *path)
{
    return CALL(link, ENOSPC, -1, target, path);
}

int __wrap_chmod(const char *path, mode_t mode)
{
    return CALL(chmod, EIO, -1, path, mode);
}

int __wrap_fchmod(int fd, mode_t mode)
{
    return CALL(fchmod, EIO, -1, fd, mode);
}

int __wrap_statvfs(const char *path, struct statvfs *disk)
{
    return CALL(statvfs, EIO, -1, path, disk);
}
