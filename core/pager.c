#include "core/pager.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/checked.h"
#include "core/fs.h"
#include "core/names.h"
#include "core/pages.h"

typedef struct array {
    struct array *next;
    char *start;
    uint64_t size;
    bool is_paged;
    bool is_read_only; /* it is somebody's file, and not a scratch file */
} array;

static struct {
    pthread_rwlock_t lock; /* guards the fields from here to `paged_count` */
    array *arrays;
    fa_path directory;
    uint64_t allowance, ordinary_bytes, window;
    bool falls_back;
    uint64_t baseline; /* resident bytes of files that are not the pager's: the program and its libraries */
    int statm;
    size_t paged_count;

    atomic_bool is_active;    /* there is a window, and something is paged */
    pthread_mutex_t dropping; /* taken before `lock` */
} pager = {.lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP,
           .statm = -1,
           .dropping = PTHREAD_MUTEX_INITIALIZER};

/* ---- The window. The caller of each static function holds the lock. */

/* Counting tiles would not do, because the system decides how much a fault maps. */
static bool read_resident_file_bytes(uint64_t *bytes)
{
    char text[160];
    ssize_t length = pager.statm >= 0 ? pread(pager.statm, text, sizeof text - 1, 0) : -1;
    if (length <= 0) {
        return false;
    }
    text[length] = '\0';
    char *next = text;
    for (int field = 0; field < 3; field++) {
        *bytes = strtoul(next, &next, 10) * (uint64_t)getpagesize();
    }
    return true;
}

/* Without /proc the answer is always yes, which is slower but keeps the bound. */
static bool is_window_full(void)
{
    uint64_t resident;
    return !read_resident_file_bytes(&resident) || resident - fa_min(resident, pager.baseline) > pager.window;
}

static void drop_pages(void)
{
    for (const array *each = pager.arrays; each; each = each->next) {
        if (each->is_paged) {
            madvise(each->start, each->size, MADV_DONTNEED);
        }
    }
}

static void unlock_after_change(void)
{
    pager.is_active = pager.window > 0 && pager.paged_count > 0;
    pthread_rwlock_unlock(&pager.lock);
}

void fa_pager_configure(const fa_pager_options *options)
{
    pthread_rwlock_wrlock(&pager.lock);
    pager.directory = fa_path_of("%s", options->directory ? options->directory : "");
    pager.allowance = options->allowance;
    pager.window = options->window;
    pager.falls_back = options->falls_back;
    if (pager.window > 0 && pager.statm < 0) {
        pager.statm = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
        drop_pages();
        read_resident_file_bytes(&pager.baseline);
    }
    unlock_after_change();
}

void fa_pager_trim(void)
{
    if (!pager.is_active) {
        return;
    }
    int saved = errno;
    pthread_rwlock_rdlock(&pager.lock);
    bool is_full = is_window_full();
    pthread_rwlock_unlock(&pager.lock);
    if (is_full) {
        /* The other threads wait here, so that they map no more meanwhile, and then find nothing to do. */
        pthread_mutex_lock(&pager.dropping);
        pthread_rwlock_rdlock(&pager.lock);
        if (is_window_full()) {
            drop_pages();
        }
        pthread_rwlock_unlock(&pager.lock);
        pthread_mutex_unlock(&pager.dropping);
    }
    errno = saved;
}

/* ---- Arrays */

/* Where O_TMPFILE is missing, the file has a name for a moment, while it is still empty. */
static int open_scratch_file(const char *directory, fa_error *err)
{
    int fd = open(directory, O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
    if (fd < 0 && (errno == EISDIR || fa_fs_is_unsupported(errno))) {
        fa_path path = fa_path_of("%s/scratch.%d" FA_TEMP_FILE_SUFFIX, directory, gettid());
        fd = open(path.text, O_CREAT | O_TRUNC | O_NOFOLLOW | O_RDWR | O_CLOEXEC, 0600);
        if (fd >= 0 && !fa_fs_remove(path.text, err)) {
            close(fd);
            return -1;
        }
    }
    if (fd < 0) {
        fa_fail_errno(err, "cannot create a scratch file in %s", directory);
    }
    return fd;
}

static void *map_scratch_file(const char *directory, uint64_t size, fa_error *err)
{
    int fd = open_scratch_file(directory, err);
    if (fd < 0) {
        return NULL;
    }
    int failure;
    do {
        failure = posix_fallocate(fd, 0, (off_t)size);
    } while (failure == EINTR);
    errno = failure;
    void *start = failure ? MAP_FAILED : mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (start == MAP_FAILED) {
        fa_fail_errno(err, "cannot make a scratch file of %s in %s", fa_name_bytes(size).text, directory);
    } else {
        madvise(start, size, MADV_HUGEPAGE); /* far fewer faults, where the file system has large folios */
    }
    close(fd);
    return start == MAP_FAILED ? NULL : start;
}

/* Takes over `entry`, and forgets it if its mapping failed. */
static void *enlist(array *entry)
{
    void *start = entry->start;
    pthread_rwlock_wrlock(&pager.lock);
    if (start) {
        entry->next = pager.arrays;
        pager.arrays = entry;
        pager.paged_count += entry->is_paged;
    } else {
        pager.ordinary_bytes -= entry->is_paged ? 0 : entry->size;
        free(entry);
    }
    unlock_after_change();
    return start;
}

static void *allocate(uint64_t size, bool may_page, fa_error *err)
{
    array *entry = malloc(sizeof *entry);
    if (!entry) {
        fa_fail_memory(err);
        return NULL;
    }
    pthread_rwlock_wrlock(&pager.lock);
    fa_path directory = pager.directory;
    uint64_t left = pager.allowance - fa_min(pager.allowance, pager.ordinary_bytes);
    *entry = (array){.size = size, .is_paged = may_page && *directory.text && size > left};
    pager.ordinary_bytes += entry->is_paged ? 0 : size;
    pthread_rwlock_unlock(&pager.lock);

    entry->start = entry->is_paged ? map_scratch_file(directory.text, size, err) : fa_pages_map(size, err);
    return enlist(entry);
}

void *fa_pager_allocate(uint64_t size, fa_error *err)
{
    pthread_rwlock_rdlock(&pager.lock);
    bool falls_back = pager.falls_back;
    pthread_rwlock_unlock(&pager.lock);
    void *start = allocate(size, true, err);
    return start || !falls_back ? start : allocate(size, false, err);
}

void *fa_pager_map_file(int fd, uint64_t size, fa_error *err)
{
    array *entry = malloc(sizeof *entry);
    if (!entry) {
        fa_fail_memory(err);
        return NULL;
    }
    void *start = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (start == MAP_FAILED) {
        fa_fail_errno(err, "cannot map it");
    }
    *entry = (array){
        .start = start == MAP_FAILED ? NULL : start, .size = size, .is_paged = true, .is_read_only = true};
    return enlist(entry);
}

void fa_pager_free(void *start, uint64_t size)
{
    pthread_rwlock_wrlock(&pager.lock);
    array **link = &pager.arrays;
    while (*link && (*link)->start != start) {
        link = &(*link)->next;
    }
    array *entry = *link;
    if (entry) {
        *link = entry->next;
        pager.paged_count -= entry->is_paged;
        pager.ordinary_bytes -= entry->is_paged ? 0 : entry->size;
    }
    unlock_after_change();
    free(entry);
    fa_pages_unmap(start, size);
}

fa_pager_totals fa_pager_usage(void)
{
    pthread_rwlock_rdlock(&pager.lock);
    fa_pager_totals totals = {.ordinary = pager.ordinary_bytes};
    for (const array *each = pager.arrays; each; each = each->next) {
        totals.scratch += each->is_paged && !each->is_read_only ? each->size : 0;
    }
    pthread_rwlock_unlock(&pager.lock);
    return totals;
}

bool fa_pager_is_paged(const void *address)
{
    bool is_paged = false;
    pthread_rwlock_rdlock(&pager.lock);
    for (const array *each = pager.arrays; each && !is_paged; each = each->next) {
        is_paged = each->is_paged && (uintptr_t)address - (uintptr_t)each->start < each->size;
    }
    pthread_rwlock_unlock(&pager.lock);
    return is_paged;
}

void fa_pager_discard(void *start, uint64_t size)
{
    madvise(start, size, MADV_DONTNEED);
}

/* ---- Passes over whole arrays */

size_t fa_pager_slice(const void *data, size_t size)
{
    if (!pager.is_active || !fa_pager_is_paged(data)) {
        return size;
    }
    fa_pager_trim();
    return fa_min(size, FA_PAGER_SLICE);
}

static size_t slice_of_two(const void *a, const void *b, size_t size)
{
    size_t step = fa_pager_slice(a, size);
    return step < size ? step : fa_pager_slice(b, size);
}

void fa_pager_copy(void *to, const void *from, size_t size)
{
    for (size_t at = 0, step; at < size; at += step) {
        step = slice_of_two((char *)to + at, (const char *)from + at, size - at);
        memcpy((char *)to + at, (const char *)from + at, step);
    }
}

void fa_pager_zero(void *data, size_t size)
{
    for (size_t at = 0, step; at < size; at += step) {
        step = fa_pager_slice((char *)data + at, size - at);
        memset((char *)data + at, 0, step);
    }
}

bool fa_pager_equal(const void *a, const void *b, size_t size)
{
    for (size_t at = 0, step; at < size; at += step) {
        step = slice_of_two((const char *)a + at, (const char *)b + at, size - at);
        if (memcmp((const char *)a + at, (const char *)b + at, step) != 0) {
            return false;
        }
    }
    return true;
}

/* ---- I/O errors */

static volatile sig_atomic_t failure_status;

static void on_bus_error(int number, siginfo_t *info, void *context)
{
    (void)context;
    static const char message[] = "fedagg: cannot read or write a scratch file or a model file that is "
                                  "mapped into memory. The disk has "
                                  "failed or is full, or the file was cut short. What was stored is safe; "
                                  "correct that and start again\n";
    if (info->si_code == BUS_ADRERR) {
        ssize_t ignored = write(STDERR_FILENO, message, sizeof message - 1);
        (void)ignored;
        _exit(failure_status);
    }
    signal(number, SIG_DFL); /* it has another cause */
    raise(number);
}

void fa_pager_exit_on_io_error(int status)
{
    failure_status = status;
    struct sigaction action = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO};
    sigaction(SIGBUS, &action, NULL);
}
