/* Keeps OpenBLAS from starting threads of its own, which fedagg never uses.
 *
 * As the library is loaded, it starts a thread for each CPU, and each reserves 128 MiB. Under `ulimit -v`
 * they retry that for ever, and under `ulimit -u` the library ends the process, before main can say what is
 * wrong. It is too late for main to set OPENBLAS_NUM_THREADS. So the process has one CPU while its libraries
 * are initialised. */
#include <sched.h>
#include <stdbool.h>
#include <sys/syscall.h>
#include <unistd.h>

static cpu_set_t allowed;
static bool is_narrowed;

static void narrow_to_one_cpu(void)
{
    unsigned current;
    /* Not sched_getcpu, which in an old glibc crashes until the C library is initialised. */
    if (syscall(SYS_getcpu, &current, NULL, NULL) == 0 && current < CPU_SETSIZE &&
        sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
        cpu_set_t one;
        CPU_ZERO(&one);
        CPU_SET(current, &one);
        is_narrowed = sched_setaffinity(0, sizeof one, &one) == 0;
    }
}

/* The loader calls this before the constructors of any library. */
__attribute__((section(".preinit_array"),
               used)) static void (*const before_libraries)(void) = narrow_to_one_cpu;

/* It calls a program's constructors after theirs. */
__attribute__((constructor)) static void restore_cpus(void)
{
    if (is_narrowed) {
        sched_setaffinity(0, sizeof allowed, &allowed);
    }
}
