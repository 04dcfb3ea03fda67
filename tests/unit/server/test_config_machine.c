#include "tests/unit/unit.h"

#include <ftw.h>
#include <libgen.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/fs.h"
#include "server/base/machine.h"

static int make_root(void **state)
{
    *state = strdup("/tmp/fedagg-machine-XXXXXX");
    return *state && mkdtemp(*state) ? 0 : -1;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static int remove_root(void **state)
{
    int result = nftw(*state, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    free(*state);
    return result;
}

static void put(const char *root, const char *name, const char *text)
{
    fa_path path = fa_path_of("%s/%s", root, name);
    fa_path copy = path;
    assert_true(fa_fs_make_directory(dirname(copy.text), &(fa_error){0}));
    FILE *file = fopen(path.text, "w");
    assert_non_null(file);
    fputs(text, file);
    fclose(file);
}

static void assert_limits(const char *root, uint64_t cpus, uint64_t memory_bytes)
{
    fa_limits limits = fa_cgroup_limits(root);
    assert_int_equal(limits.cpus, cpus);
    assert_int_equal(limits.memory_bytes, memory_bytes);
}

static void version_2_takes_the_tightest_ancestor(void **state)
{
    assert_limits(*state, UINT64_MAX, UINT64_MAX);
    put(*state, "proc/self/cgroup", "0::/pods/one\n");
    put(*state, "sys/fs/cgroup/pods/one/cpu.max", "max 100000\n");
    put(*state, "sys/fs/cgroup/pods/one/memory.max", "max\n");
    assert_limits(*state, UINT64_MAX, UINT64_MAX);
    put(*state, "sys/fs/cgroup/pods/cpu.max", "250000 100000\n");
    put(*state, "sys/fs/cgroup/pods/memory.max", "2000\n");
    put(*state, "sys/fs/cgroup/memory.max", "3000\n");
    assert_limits(*state, 3, 2000);
}

static void version_1_in_a_container_has_its_group_at_the_top(void **state)
{
    put(*state, "proc/self/cgroup", "nonsense\n4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n");
    put(*state, "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
    put(*state, "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
    put(*state, "sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
    assert_limits(*state, UINT64_MAX, UINT64_MAX);
    put(*state, "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
    put(*state, "sys/fs/cgroup/memory/memory.limit_in_bytes", "268435456\n");
    assert_limits(*state, 1, 268435456);
}

static void affinity_limits_the_cpus(void **state)
{
    (void)state;
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET((size_t)sched_getcpu(), &one);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    assert_int_equal(fa_machine_limits().cpus, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(version_2_takes_the_tightest_ancestor, make_root, remove_root),
        cmocka_unit_test_setup_teardown(version_1_in_a_container_has_its_group_at_the_top, make_root,
                                        remove_root),
        cmocka_unit_test(affinity_limits_the_cpus),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
