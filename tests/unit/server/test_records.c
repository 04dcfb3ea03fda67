#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/checked.h"
#include "server/store/records.h"
#include "tests/unit/unit.h"

enum {
    SALT = 7,
    HEADER = 32,
};

typedef struct {
    fa_path path;
    fa_records records;
    char seen[256]; /* the records that were read, each followed by a space */
    fa_error err;
} fixture;

static int set_up(void **state)
{
    fixture *self = *state = calloc(1, sizeof *self);
    self->path = fa_path_of("/dev/shm/fedagg-records-%d", getpid());
    return !fa_records_open(&self->records, &self->path, SALT, 0, &self->err);
}

static int tear_down(void **state)
{
    fixture *self = *state;
    fa_records_close(&self->records);
    unlink(self->path.text);
    free(self);
    return 0;
}

static void append(fixture *self, const char *text)
{
    assert_true(fa_records_append(&self->records, text, strlen(text), &self->err));
}

static void commit(fixture *self, const char *text)
{
    append(self, text);
    assert_true(fa_records_commit(&self->records, &self->err));
}

static bool note(void *context, const uint8_t *data, size_t size, fa_error *err)
{
    (void)err;
    fixture *self = context;
    size_t used = strlen(self->seen);
    snprintf(self->seen + used, sizeof self->seen - used, "%.*s ", (int)fa_min(size, 10), (const char *)data);
    return true;
}

static bool read_with(fixture *self, fa_records_reading *reading)
{
    reading->visit_bytes = note;
    reading->context = self;
    *self->seen = '\0';
    return fa_records_read(&self->path, reading, &self->err);
}

/* Returns the size without the torn tail. */
static uint64_t expect_records(fixture *self, const char *expected)
{
    fa_records_reading reading = {.salt = SALT};
    assert_true(read_with(self, &reading));
    assert_string_equal(self->seen, expected);
    return reading.size;
}

static void flip(fixture *self, uint64_t bit)
{
    uint8_t byte;
    assert_true(fa_fs_read(self->records.fd, &byte, 1, bit / 8, &self->err));
    byte ^= (uint8_t)(1 << bit % 8);
    assert_true(fa_fs_write(self->records.fd, &byte, 1, bit / 8, &self->err));
}

static void a_tail_torn_at_any_length_is_dropped_and_written_over(void **state)
{
    fixture *self = *state;
    enum {
        FIRST = HEADER + 3,
        SECOND = FIRST + HEADER + HEADER + 3,
        WHOLE = SECOND + HEADER
    };
    for (uint64_t length = 0; length <= WHOLE; length++) {
        assert_true(fa_records_rewind(&self->records, 0));
        commit(self, "one");
        commit(self, "two");
        assert_int_equal(self->records.size, WHOLE);
        fa_records_close(&self->records);
        assert_int_equal(truncate(self->path.text, (off_t)length), 0);

        const char *kept = length >= SECOND ? "one two " : length >= FIRST ? "one " : "";
        assert_true(
            fa_records_resume(&self->records, &self->path, SALT, expect_records(self, kept), &self->err));
        commit(self, "new");
        assert_int_equal(expect_records(self, fa_path_of("%snew ", kept).text), self->records.size);
    }
}

static void any_flipped_bit_that_was_synced_is_refused(void **state)
{
    fixture *self = *state;
    commit(self, "one");
    append(self, "two");
    commit(self, "three");
    for (uint64_t bit = 0; bit < 8 * self->records.synced; bit++) {
        flip(self, bit);
        assert_false(read_with(self, &(fa_records_reading){.salt = SALT}));
        assert_int_equal(self->err.code, FA_CORRUPT);
        assert_contains(self->err.message, self->path.text);
        flip(self, bit);
    }
    expect_records(self, "one two three ");
}

static void a_hole_in_what_was_never_synced_is_a_torn_tail(void **state)
{
    fixture *self = *state;
    commit(self, "one");
    append(self, "two");
    uint64_t end_of_second = self->records.size;
    append(self, "three");
    assert_true(fa_records_flush(&self->records, &self->err));
    for (uint64_t bit = 8 * self->records.synced; bit < 8 * end_of_second; bit++) {
        flip(self, bit);
        expect_records(self, "one ");
        flip(self, bit);
    }
}

static void a_record_counts_only_in_its_own_place_and_run(void **state)
{
    fixture *self = *state;
    commit(self, "one");
    char copy[HEADER + 3];
    assert_true(fa_fs_read(self->records.fd, copy, sizeof copy, 0, &self->err));
    assert_true(fa_fs_write(self->records.fd, copy, sizeof copy, self->records.size, &self->err));
    expect_records(self, "one ");
    assert_false(
        read_with(self, &(fa_records_reading){.salt = SALT + 1, .size = sizeof copy, .exact = true}));
}

static void what_is_taken_back_is_gone_whether_or_not_it_was_written(void **state)
{
    fixture *self = *state;
    commit(self, "one");
    uint64_t size = self->records.size;
    append(self, "buffered");
    assert_true(fa_records_rewind(&self->records, size));
    commit(self, "written");
    assert_true(fa_records_rewind(&self->records, size));
    expect_records(self, "one ");
    commit(self, "two");
    expect_records(self, "one two ");
}

static void an_exact_reading_goes_by_pages_and_allows_no_tear(void **state)
{
    fixture *self = *state;
    commit(self, "one");
    commit(self, "two");
    commit(self, "three");
    fa_records_reading reading = {.salt = SALT, .size = self->records.size, .exact = true, .most = 2};
    assert_true(read_with(self, &reading));
    assert_string_equal(self->seen, "one two ");
    assert_true(read_with(self, &reading));
    assert_string_equal(self->seen, "three ");
    assert_int_equal(reading.offset, reading.size);
    assert_false(
        read_with(self, &(fa_records_reading){.salt = SALT, .size = reading.size + 1, .exact = true}));
    assert_int_equal(self->err.code, FA_CORRUPT);
}

static void a_record_may_be_larger_than_the_buffer(void **state)
{
    fixture *self = *state;
    char *large = calloc(1, 3 * FA_MIB);
    assert_non_null(large);
    memset(large, 'x', 3 * FA_MIB - 1);
    append(self, "one");
    append(self, large);
    commit(self, "two");
    free(large);
    expect_records(self, "one xxxxxxxxxx two ");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_tail_torn_at_any_length_is_dropped_and_written_over),
        TEST(any_flipped_bit_that_was_synced_is_refused),
        TEST(a_hole_in_what_was_never_synced_is_a_torn_tail),
        TEST(a_record_counts_only_in_its_own_place_and_run),
        TEST(what_is_taken_back_is_gone_whether_or_not_it_was_written),
        TEST(an_exact_reading_goes_by_pages_and_allows_no_tear),
        TEST(a_record_may_be_larger_than_the_buffer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
