#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#include <xxhash.h>

#include "core/checked.h"
#include "core/digest.h"
#include "core/fs.h"
#include "core/pager.h"
#include "tests/unit/unit.h"

enum {
    WINDOW = 2 << 20,
    LARGE = (48 << 20) + 5,
    /* Two arrays, each with a slice that lies across two folios, and the error of the system's count. */
    MOST_RESIDENT = WINDOW + 4 * FA_PAGER_FOLIO + (4 << 20),
};

static char directory[] = "/tmp/fedagg-pager-XXXXXX";

static uint64_t resident_file_bytes(void)
{
    char text[160] = "";
    FILE *statm = fopen("/proc/self/statm", "r");
    assert_non_null(fgets(text, sizeof text, statm));
    fclose(statm);
    return strtoul(strchr(strchr(text, ' ') + 1, ' '), NULL, 10) * (uint64_t)getpagesize();
}

static bool refuse_any(void *context, const char *name, fa_error *err)
{
    (void)context;
    return fa_fail(err, FA_INVALID, "%s has a name", name);
}

static void only_what_exceeds_the_allowance_is_paged(void **state)
{
    (void)state;
    fa_error err;
    fa_pager_configure(&(fa_pager_options){directory, .allowance = 100, .window = WINDOW});
    char *first = fa_pager_allocate(60, &err);
    char *second = fa_pager_allocate(60, &err);
    assert_false(fa_pager_is_paged(first));
    assert_true(fa_pager_is_paged(second + 59));
    assert_true(fa_fs_list(directory, refuse_any, NULL, &err));
    fa_pager_free(first, 60);
    first = fa_pager_allocate(100, &err);
    assert_false(fa_pager_is_paged(first));
    fa_pager_free(first, 100);
    fa_pager_free(second, 60);
}

static void passes_keep_the_data_and_stay_within_the_window(void **state)
{
    (void)state;
    fa_error err;
    fa_pager_configure(&(fa_pager_options){directory, .allowance = LARGE, .window = WINDOW});
    uint8_t *ordinary = fa_pager_allocate(LARGE, &err);
    uint8_t *a = fa_pager_allocate(LARGE, &err);
    uint8_t *b = fa_pager_allocate(LARGE, &err);
    for (size_t i = 0; i < LARGE; i += 61) {
        ordinary[i] = (uint8_t)(i % 251);
    }
    XXH128_canonical_t expected;
    XXH128_canonicalFromHash(&expected, XXH3_128bits(ordinary, LARGE));
    uint64_t most = resident_file_bytes() + MOST_RESIDENT;

    fa_pager_copy(a, ordinary, LARGE);
    assert_in_range(resident_file_bytes(), 0, most);
    fa_pager_copy(b, a, LARGE);
    assert_in_range(resident_file_bytes(), 0, most);
    assert_memory_equal(fa_digest_of(b, LARGE).bytes, expected.digest, sizeof expected.digest);
    assert_in_range(resident_file_bytes(), 0, most);

    fa_path path = fa_path_of("%s/file", directory);
    int fd = fa_fs_open(path.text, O_RDWR | O_CREAT, &err);
    unlink(path.text);
    assert_true(fa_fs_write(fd, a, LARGE, 0, &err));
    assert_in_range(resident_file_bytes(), 0, most);
    fa_pager_zero(b, LARGE);
    assert_in_range(resident_file_bytes(), 0, most);
    assert_false(fa_pager_equal(a, b, LARGE));
    assert_true(fa_fs_read(fd, b, LARGE, 0, &err));
    assert_in_range(resident_file_bytes(), 0, most);
    void *file = fa_pager_map_file(fd, LARGE, &err);
    assert_true(fa_pager_equal(file, b, LARGE) && fa_pager_equal(ordinary, b, LARGE));
    assert_in_range(resident_file_bytes(), 0, most);

    close(fd);
    void *arrays[] = {ordinary, a, b, file};
    for (size_t i = 0; i < FA_COUNT(arrays); i++) {
        fa_pager_free(arrays[i], LARGE);
    }
}

static void a_missing_directory_is_an_error(void **state)
{
    (void)state;
    fa_error err;
    fa_pager_configure(&(fa_pager_options){fa_path_of("%s/missing", directory).text, .window = WINDOW});
    assert_null(fa_pager_allocate(1, &err));
    assert_non_null(strstr(err.message, "cannot create a scratch file in"));
}

static void a_failed_read_of_a_mapping_ends_the_process_with_a_message(void **state)
{
    (void)state;
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    pid_t child = fork();
    if (child == 0) {
        fa_error err;
        dup2(ends[1], STDERR_FILENO);
        fa_pager_exit_on_io_error(7);
        const volatile char *beyond_the_end = fa_pager_map_file(fileno(tmpfile()), 1, &err);
        _exit(*beyond_the_end);
    }
    close(ends[1]);
    char message[400] = "";
    assert_true(read(ends[0], message, sizeof message - 1) > 0);
    close(ends[0]);
    int status;
    waitpid(child, &status, 0);
    assert_true(WIFEXITED(status) && WEXITSTATUS(status) == 7);
    assert_non_null(strstr(message, "cannot read or write a scratch file"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_what_exceeds_the_allowance_is_paged),
        cmocka_unit_test(passes_keep_the_data_and_stay_within_the_window),
        cmocka_unit_test(a_missing_directory_is_an_error),
        cmocka_unit_test(a_failed_read_of_a_mapping_ends_the_process_with_a_message),
    };
    int failed = mkdtemp(directory) ? cmocka_run_group_tests(tests, NULL, NULL) : 1;
    rmdir(directory);
    return failed;
}
