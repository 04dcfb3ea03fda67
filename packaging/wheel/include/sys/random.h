/* glibc has this header from 2.25 on. */
#pragma once

#include <sys/syscall.h>
#include <unistd.h>

#ifdef __x86_64__
#define FA_SYS_GETRANDOM 318
#else
#define FA_SYS_GETRANDOM 278 /* arm64 */
#endif

static inline ssize_t getrandom(void *buffer, size_t size, unsigned flags)
{
    return syscall(FA_SYS_GETRANDOM, buffer, size, flags);
}
