/* Keeps arrays of any size within a fixed amount of resident memory.
 *
 * An array is ordinary memory while the pager's allowance lasts. Beyond that it is paged: it is a shared
 * mapping of a scratch file, which has no name, so only this process can read it and a crash leaves nothing.
 * Read-only mappings of model files are paged too. Dropping such pages from the process loses no data and
 * changes no pointer, so the code that uses an array is the same either way. It only has to work in tiles,
 * and to call fa_pager_trim between them. fa_team_run, fa_fs_read, fa_fs_write and the digests already do.
 *
 * There is one pager, as a process has one resident set. Until it is configured, every array is ordinary
 * memory and nothing is dropped. Any thread may call these functions. The caller owns each array. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "fedagg/error.h"

enum {
    FA_PAGER_SLICE = 1 << 20,
    /* The most that touching one byte can make resident, since a fault may map a whole large folio. */
    FA_PAGER_FOLIO = 2 << 20,
};

typedef struct {
    const char *directory; /* for scratch files; it is copied. With NULL, every array is ordinary memory. */
    uint64_t allowance;    /* for all the arrays that are ordinary memory */
    uint64_t window;       /* pages are dropped once more than this is resident; 0 means never */
    bool falls_back; /* an array whose scratch file cannot be made is ordinary memory, and not an error */
} fa_pager_options;

/* It may be called again. Arrays that exist stay where they are. */
void fa_pager_configure(const fa_pager_options *options);

/* Returns zeroed memory that is aligned to a page. A size of 0 is allowed. A scratch file gets all of its
 * blocks now, so a full disk fails here. */
void *fa_pager_allocate(uint64_t size, fa_error *err);
/* Maps the start of a file read-only. The descriptor may be closed afterwards. The size must not be 0. */
void *fa_pager_map_file(int fd, uint64_t size, fa_error *err);
/* For what either of those returned, or fa_pages_map. Accepts NULL. */
void fa_pager_free(void *start, uint64_t size);

typedef struct {
    uint64_t ordinary, scratch; /* bytes */
} fa_pager_totals;

/* Of the arrays that fa_pager_allocate has returned, and that have not been freed. */
fa_pager_totals fa_pager_usage(void);

/* Whether that address is within a paged array. */
bool fa_pager_is_paged(const void *address);

/* Drops the pages of all paged arrays if more than the window is resident. Between two calls a thread should
 * touch no more than FA_PAGER_SLICE adjacent bytes of each array. It costs a system call while anything is
 * paged, and otherwise one atomic load. */
void fa_pager_trim(void);

/* For a loop over single elements of up to 8 bytes: call it with the index of each, starting from 0. */
static inline void fa_pager_trim_at(uint64_t index)
{
    if (index % (FA_PAGER_SLICE / sizeof(double)) == 0) {
        fa_pager_trim();
    }
}

/* For a loop over `size` bytes at `data`: returns how many to handle next. That is all of them, unless they
 * are paged; then it also trims. */
size_t fa_pager_slice(const void *data, size_t size);

/* memcpy, memset to 0, and memcmp for equality, for memory that may be paged. */
void fa_pager_copy(void *to, const void *from, size_t size);
void fa_pager_zero(void *data, size_t size);
bool fa_pager_equal(const void *a, const void *b, size_t size);

/* Gives a whole array's memory back to the system. Its contents are undefined afterwards. */
void fa_pager_discard(void *start, uint64_t size);

/* The system reports a failed read or write of a mapped file with SIGBUS. After this call, that ends the
 * process with a message and that exit status. Only a program's main thread may call it, and only once. */
void fa_pager_exit_on_io_error(int status);
