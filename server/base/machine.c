#include "server/base/machine.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "core/checked.h"
#include "core/fs.h"

/* The number in a file's first line after `skip` spaces. 0 stands for no limit: "max", -1, or no such file.
 */
static uint64_t read_number(const char *folder, const char *name, int skip)
{
    char line[64];
    FILE *file = fopen(fa_path_of("%s/%s", folder, name).text, "re");
    if (!file) {
        return 0;
    }
    const char *word = fgets(line, sizeof line, file);
    fclose(file);
    for (; word && skip > 0; skip--) {
        word = strchr(word + 1, ' ');
    }
    long long number = word ? strtoll(word, NULL, 10) : 0;
    return number > 0 ? (uint64_t)number : 0;
}

static void limit_cpus(fa_limits *limits, uint64_t quota, uint64_t period)
{
    if (quota > 0 && period > 0) {
        limits->cpus = fa_min(limits->cpus, fa_divide_up(quota, period));
    }
}

static void limit_memory(fa_limits *limits, uint64_t bytes)
{
    if (bytes > 0 && bytes < UINT64_C(1) << 62) { /* version 1 writes no limit as a little under 2^63 */
        limits->memory_bytes = fa_min(limits->memory_bytes, bytes);
    }
}

/* The two versions name their files differently, so a group can simply be asked for all of them. */
static void apply_group(fa_limits *limits, const char *folder)
{
    limit_cpus(limits, read_number(folder, "cpu.max", 0), read_number(folder, "cpu.max", 1));
    limit_cpus(limits, read_number(folder, "cpu.cfs_quota_us", 0),
               read_number(folder, "cpu.cfs_period_us", 0));
    limit_memory(limits, read_number(folder, "memory.max", 0));
    limit_memory(limits, read_number(folder, "memory.limit_in_bytes", 0));
}

/* A line of /proc/self/cgroup is ID:CONTROLLERS:PATH. Walking up the path also serves a container that is
 * told its path on the host, but has its own group mounted at the top. */
static void apply_line(fa_limits *limits, const char *root, char *line)
{
    strsep(&line, ":");
    const char *controllers = strsep(&line, ":");
    char *path = strsep(&line, "\n");
    if (!path) {
        return;
    }
    for (char *end = path + strlen(path); end; end = strrchr(path, '/')) {
        *end = '\0';
        apply_group(limits, fa_path_of("%s/sys/fs/cgroup/%s%s", root, controllers, path).text);
    }
}

fa_limits fa_cgroup_limits(const char *root)
{
    fa_limits limits = {UINT64_MAX, UINT64_MAX};
    FILE *groups = fopen(fa_path_of("%s/proc/self/cgroup", root).text, "re");
    if (groups) {
        char line[PATH_MAX];
        while (fgets(line, sizeof line, groups)) {
            apply_line(&limits, root, line);
        }
        fclose(groups);
    }
    return limits;
}

uint64_t fa_process_limit(int resource)
{
    struct rlimit limit;
    return getrlimit((unsigned)resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY ? limit.rlim_cur
                                                                                         : UINT64_MAX;
}

fa_limits fa_machine_limits(void)
{
    cpu_set_t allowed;
    long cpus = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed)
                                                                    : sysconf(_SC_NPROCESSORS_ONLN);
    fa_limits limits = fa_cgroup_limits("");
    limits.cpus = fa_min(limits.cpus, cpus > 0 ? (uint64_t)cpus : 1);
    limit_memory(&limits, fa_process_limit(RLIMIT_AS));
    limit_memory(&limits, fa_process_limit(RLIMIT_DATA));
    return limits;
}

uint64_t fa_usable_memory(void)
{
    struct sysinfo machine;
    uint64_t total = sysinfo(&machine) == 0 ? machine.totalram * machine.mem_unit : UINT64_MAX;
    return fa_min(fa_cgroup_limits("").memory_bytes, total - total / 8);
}
