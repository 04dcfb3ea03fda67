#include "core/pages.h"

#include <string.h>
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

#ifdef __x86_64__
#include <immintrin.h>

enum {
    CACHE_LINE = 64,
    WORTH_STREAMING = 4096,
};

__attribute__((target("avx2"))) static void stream_half_lines(char *to, const char *from, size_t size)
{
    size_t at = -(uintptr_t)to % CACHE_LINE;
    memcpy(to, from, at);
    for (; at + CACHE_LINE <= size; at += CACHE_LINE) {
        __m256i low = _mm256_loadu_si256((const void *)(from + at));
        __m256i high = _mm256_loadu_si256((const void *)(from + at + CACHE_LINE / 2));
        _mm256_stream_si256((void *)(to + at), low);
        _mm256_stream_si256((void *)(to + at + CACHE_LINE / 2), high);
    }
    memcpy(to + at, from + at, size - at);
    _mm_sfence();
}

__attribute__((target("avx512f"))) static void stream_lines(char *to, const char *from, size_t size)
{
    size_t at = -(uintptr_t)to % CACHE_LINE;
    memcpy(to, from, at);
    for (; at + CACHE_LINE <= size; at += CACHE_LINE) {
        _mm512_stream_si512((void *)(to + at), _mm512_loadu_si512(from + at));
    }
    memcpy(to + at, from + at, size - at);
    _mm_sfence();
}
#endif

void fa_pages_copy_cold(void *to, const void *from, size_t size)
{
#ifdef __x86_64__
    if (size >= WORTH_STREAMING && __builtin_cpu_supports("avx512f")) {
        stream_lines(to, from, size);
        return;
    }
    /* On Intel's processors, only stores of a whole line at once beat memcpy. */
    if (size >= WORTH_STREAMING && __builtin_cpu_is("amd") && __builtin_cpu_supports("avx2")) {
        stream_half_lines(to, from, size);
        return;
    }
#endif
    memcpy(to, from, size);
}
