#include "core/pages.h"

#include <sys/mman.h>

#include "core/checked.h"
#include "core/names.h"

void *fa_pages_map(uint64_t size, fa_error *err)
{
    void *pages = mmap(NULL, fa_max(size, 1), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) {
        fa_fail(err, FA_NO_MEMORY, "cannot get %s of memory", fa_name_bytes(size).text);
        return NULL;
    }
    if (size >= 2 * FA_MIB) {
        madvise(pages, size, MADV_HUGEPAGE);
    }
    return pages;
}

void fa_pages_unmap(void *pages, uint64_t size)
{
    if (pages) {
        munmap(pages, fa_max(size, 1));
    }
}
