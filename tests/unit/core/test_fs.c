/* Each test runs in an empty directory of its own. */
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/fs.h"
#include "tests/unit/unit.h"

static int enter_scratch(void **state)
{
    char *path = strdup("/tmp/fedagg-fs-XXXXXX");
    *state = path;
    return path && mkdtemp(path) ? chdir(path) : -1;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status;
    (void)kind;
    (void)place;
    return remove(path);
}

static int leave_scratch(void **state)
{
    int result = chdir("/") == 0 ? nftw(*state, remove_entry, 8, FTW_DEPTH | FTW_PHYS) : -1;
    free(*state);
    return result;
}

static bool count_entry(void *count, const char *name, fa_error *err)
{
    ++*(int *)count;
    return strncmp(name, "stop", 4) != 0 || fa_fail(err, FA_CANCELLED, "stopped");
}

static int entries_in(const char *path)
{
    int count = 0;
    fa_error err;
    assert_true(fa_fs_list(path, count_entry, &count, &err));
    return count;
}

static void assert_file_holds(const char *path, const char *expected)
{
    char text[32] = "";
    int fd = open(path, O_RDONLY);
    assert_int_equal(read(fd, text, sizeof text - 1), strlen(expected));
    assert_string_equal(text, expected);
    close(fd);
}

static void begin_with(fa_temp_file *draft, const char *path, const char *text)
{
    fa_error err;
    assert_true(fa_temp_file_begin(draft, path, &err));
    assert_true(fa_temp_file_append(draft, text, strlen(text), &err));
}

static void reads_and_writes_are_whole_and_at_their_offsets(void **state)
{
    (void)state;
    fa_error err;
    int fd = fa_fs_open("file", O_RDWR | O_CREAT, &err);
    assert_true(fcntl(fd, F_GETFD) & FD_CLOEXEC);
    assert_true(fa_fs_write(fd, "world", 5, 6, &err) && fa_fs_write(fd, "hello ", 6, 0, &err));
    assert_true(fa_fs_truncate(fd, 9, &err) && fa_fs_sync(fd, &err));
    assert_file_holds("file", "hello wor");

    uint64_t size = 0;
    char text[8] = "";
    assert_true(fa_fs_size(fd, &size, &err) && fa_fs_read(fd, text, 3, 6, &err));
    assert_int_equal(size, 9);
    assert_string_equal(text, "wor");
    assert_false(fa_fs_read(fd, text, 4, 6, &err));
    assert_int_equal(err.code, FA_CORRUPT);
    fa_fs_close(fd);
}

static void failures_say_what_the_system_said(void **state)
{
    (void)state;
    fa_error err;
    assert_int_equal(fa_fs_open("absent", O_RDONLY, &err), -1);
    assert_int_equal(err.code, FA_NOT_FOUND);
    assert_string_equal(err.message, "cannot open absent: No such file or directory");

    int fd = fa_fs_open("file", O_RDONLY | O_CREAT, &err);
    assert_false(fa_fs_write(fd, "x", 1, 0, &err));
    assert_int_equal(err.code, FA_IO);
    fa_fs_close(fd);
}

static void a_path_that_is_too_long_is_never_cut_to_another(void **state)
{
    (void)state;
    fa_error err;
    fa_temp_file draft;
    assert_int_equal(strlen(fa_path_of("%0*d", PATH_MAX - 1, 0).text), PATH_MAX - 1);
    fa_path path = fa_path_of("%0*d", PATH_MAX, 0);
    assert_string_equal(path.text, "");
    assert_int_equal(fa_fs_open(path.text, O_WRONLY | O_CREAT, &err), -1);
    assert_false(fa_fs_make_directory(path.text, &err));
    assert_false(fa_temp_file_begin(&draft, path.text, &err) && fa_temp_file_end(&draft, true, &err));
    assert_int_equal(entries_in("."), 0);
}

static void directories_are_made_with_their_parents(void **state)
{
    fa_error err;
    assert_true(fa_fs_make_directory("a/b//c/", &err));
    assert_true(fa_fs_make_directory("a/b", &err));
    assert_true(fa_fs_make_directory(fa_path_of("%s/a/d", (const char *)*state).text, &err));
    assert_int_equal(entries_in("a"), 2);
    assert_int_equal(entries_in("a/b/c"), 0);

    fa_fs_close(fa_fs_open("file", O_WRONLY | O_CREAT, &err));
    assert_false(fa_fs_make_directory("file/below", &err));
    assert_string_equal(err.message, "file is not a directory");
}

static void a_listing_stops_when_its_visitor_fails(void **state)
{
    (void)state;
    fa_error err;
    int count = 0;
    assert_true(fa_fs_make_directory("stop1", &err) && fa_fs_make_directory("stop2", &err));
    assert_false(fa_fs_list(".", count_entry, &count, &err));
    assert_int_equal(err.code, FA_CANCELLED);
    assert_int_equal(count, 1);
    assert_false(fa_fs_list("absent", count_entry, &count, &err));
    assert_int_equal(err.code, FA_NOT_FOUND);
}

static void a_draft_replaces_its_file_only_when_kept(void **state)
{
    (void)state;
    fa_error err = {0};
    fa_temp_file draft;
    begin_with(&draft, "file", "first");
    assert_int_equal(access("file", F_OK), -1);
    assert_true(fa_temp_file_end(&draft, true, &err));

    begin_with(&draft, "file", "dropped");
    assert_false(fa_temp_file_end(&draft, false, &err));
    assert_int_equal(err.code, FA_OK);
    assert_int_equal(entries_in("."), 1);

    begin_with(&draft, "file", "sec");
    assert_true(fa_temp_file_append(&draft, "ond", 3, &err));
    assert_file_holds("file", "first");
    assert_true(fa_temp_file_end(&draft, true, &err));
    assert_file_holds("file", "second");
}

static void a_draft_that_cannot_be_published_is_removed(void **state)
{
    (void)state;
    fa_error err;
    fa_temp_file draft;
    begin_with(&draft, "taken", "text");
    assert_true(fa_fs_make_directory("taken", &err));
    assert_false(fa_temp_file_end(&draft, true, &err));
    assert_contains(err.message, "taken");
    assert_int_equal(entries_in("."), 1);
}

#define SCRATCH_TEST(test) cmocka_unit_test_setup_teardown(test, enter_scratch, leave_scratch)

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(reads_and_writes_are_whole_and_at_their_offsets),
        SCRATCH_TEST(failures_say_what_the_system_said),
        SCRATCH_TEST(a_path_that_is_too_long_is_never_cut_to_another),
        SCRATCH_TEST(directories_are_made_with_their_parents),
        SCRATCH_TEST(a_listing_stops_when_its_visitor_fails),
        SCRATCH_TEST(a_draft_replaces_its_file_only_when_kept),
        SCRATCH_TEST(a_draft_that_cannot_be_published_is_removed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
