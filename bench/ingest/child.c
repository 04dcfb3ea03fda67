#include "child.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/checked.h"
#include "core/clock.h"
#include "core/fs.h"
#include "rpc/address.h"

pid_t child_fork(fa_error *err)
{
    pid_t parent = getpid();
    pid_t child = fork();
    if (child < 0) {
        fa_error_set_errno(err, "cannot start a process");
    }
    if (child == 0 && (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent)) {
        _exit(EXIT_FAILURE);
    }
    return child;
}

pid_t child_fork_listening(int *listener, struct sockaddr_in *address, fa_error *err)
{
    fa_name bound;
    *listener = fa_address_listen("127.0.0.1:0", &bound, err);
    if (*listener < 0) {
        return -1;
    }
    socklen_t length = sizeof *address;
    bool is_named = getsockname(*listener, (struct sockaddr *)address, &length) == 0 ||
                    fa_fail_errno(err, "cannot read the address of %s", bound.text);
    pid_t child = is_named ? child_fork(err) : -1;
    if (child != 0) {
        close(*listener);
    }
    return child;
}

int child_stop(pid_t child)
{
    int status = 0;
    if (child > 0) {
        kill(child, SIGTERM);
        waitpid(child, &status, 0);
    }
    return status;
}

bool child_cpu_time(pid_t child, uint64_t *time, fa_error *err)
{
    clockid_t clock;
    errno = clock_getcpuclockid(child, &clock);
    if (errno != 0) {
        return fa_fail_errno(err, "cannot read the CPU time of process %d", child);
    }
    *time = fa_clock_read(clock);
    return true;
}

/* Not from wait4, whose figure includes the parent's memory at the fork. */
bool child_peak_memory(pid_t child, uint64_t *bytes, fa_error *err)
{
    static const char label[] = "VmHWM:";
    fa_path path = fa_path_of("/proc/%d/status", child);
    FILE *file = fopen(path.text, "re");
    if (!file) {
        return fa_fail_errno(err, "cannot open %s", path.text);
    }
    *bytes = 0;
    for (char line[256]; fgets(line, sizeof line, file);) {
        if (strncmp(line, label, strlen(label)) == 0) {
            *bytes = strtoull(line + strlen(label), NULL, 10) * FA_KIB;
        }
    }
    fclose(file);
    return *bytes > 0 || fa_fail(err, FA_NOT_FOUND, "%s gives no peak memory", path.text);
}
