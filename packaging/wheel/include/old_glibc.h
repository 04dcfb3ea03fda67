/* What the daemon uses and glibc 2.17 does not declare. scripts/wheel includes this before every C file. The
 * numbers are the kernel's, and are the same on x86-64 and arm64. */
#pragma once

#include <fcntl.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifndef O_TMPFILE
#define O_TMPFILE (020000000 | O_DIRECTORY)
#endif
#ifndef F_OFD_SETLK
#define F_OFD_SETLK 37
#endif
#define TCP_NOTSENT_LOWAT 25

static inline pid_t gettid(void)
{
    return (pid_t)syscall(SYS_gettid);
}

static inline void explicit_bzero(void *bytes, size_t size)
{
    memset(bytes, 0, size);
    __asm__ volatile("" : : "r"(bytes) : "memory"); /* so that the compiler keeps the memset */
}
