/* The trace file. tests/observe checks a real daemon's. */
#include <jansson.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "core/fs.h"
#include "server/base/cost/meter.h"
#include "server/base/cost/trace_file.h"
#include "tests/unit/unit.h"

static const fa_trace_event slice = {.name = "Push", .track = 1};

static int make_path(void **state)
{
    char *path = strdup(P_tmpdir "/fedagg-trace-XXXXXX");
    *state = path;
    return path ? close(mkstemp(path)) : -1;
}

static int remove_path(void **state)
{
    int result = unlink(*state);
    free(*state);
    return result;
}

static size_t count_events(const char *path)
{
    json_t *events = json_load_file(path, 0, NULL);
    assert_true(json_is_array(events));
    size_t count = json_array_size(events) - 1; /* the first names the process */
    json_decref(events);
    return count;
}

static void a_request_becomes_slices_of_its_own_track(void **state)
{
    fa_error err;
    fa_meter *meter = fa_meter_create(&(fa_meter_options){.trace_path = *state}, &err);
    fa_request *other = fa_request_begin(meter, "Wait");
    fa_request *request = fa_request_begin(meter, "Push");
    fa_span_next(request, 0, "Receive");
    fa_turn_begin(request, 0);
    fa_charge_bytes(FA_BYTES_IN, 77);
    fa_request_end(request, "timeout");
    fa_request_free(request);
    fa_request_free(other);
    fa_meter_free(meter);

    json_t *events = json_load_file(*state, 0, NULL);
    const char *name = NULL;
    const char *outcome = NULL;
    int tracks[3];
    int bytes = 0;
    assert_int_equal(json_unpack(events, "[{}, {}, {}, {s:s, s:i}, {s:i, s:{s:s, s:i}}, {s:i}!]", "name",
                                 &name, "tid", &tracks[0], "tid", &tracks[1], "args", "outcome", &outcome,
                                 "in_bytes", &bytes, "tid", &tracks[2]),
                     0);
    assert_string_equal(name, "Push::Receive");
    assert_string_equal(outcome, "timeout");
    assert_int_equal(bytes, 77);
    assert_int_equal(tracks[0], tracks[1]);
    assert_int_not_equal(tracks[1], tracks[2]);
    json_decref(events);
}

static void the_file_is_whole_after_each_write_up_to_its_limit(void **state)
{
    fa_error err;
    fa_trace_file file;
    assert_true(fa_trace_file_open(&file, *state, 1000, &err));
    size_t written = 0;
    do {
        assert_int_equal(count_events(*state), written);
    } while (fa_trace_file_append(&file, &slice, 1, &err) && ++written < 1000);

    uint64_t size = 0;
    assert_int_equal(err.code, FA_LIMIT_EXCEEDED);
    assert_int_equal(count_events(*state), written);
    assert_true(fa_fs_size(file.fd, &size, &err));
    assert_in_range(size, 900, 1000);
    fa_fs_close(file.fd);
}

static void a_write_that_fails_halfway_is_taken_back(void **state)
{
    fa_error err;
    fa_trace_file file;
    assert_true(fa_trace_file_open(&file, *state, FA_TRACE_MAX_BYTES, &err));
    assert_true(fa_trace_file_append(&file, &slice, 1, &err));

    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){file.end + 20, usual.rlim_max});
    bool appended = fa_trace_file_append(&file, &slice, 1, &err);
    setrlimit(RLIMIT_FSIZE, &usual);

    assert_false(appended);
    assert_int_equal(count_events(*state), 1);
    fa_fs_close(file.fd);
}

static void a_flood_neither_blocks_nor_breaks_the_file(void **state)
{
    fa_error err;
    fa_trace *trace = fa_trace_open(*state, 2 * FA_MIB, &err);
    for (size_t i = 0; i < 100000; i++) {
        fa_trace_add(trace, &slice);
    }
    fa_trace_close(trace);
    assert_in_range(count_events(*state), 1, 99999);
}

static void a_path_that_cannot_be_written_fails_the_start(void **state)
{
    fa_error err;
    fa_path below_a_file = fa_path_of("%s/trace.json", (const char *)*state);
    assert_null(fa_meter_create(&(fa_meter_options){.trace_path = below_a_file.text}, &err));
    assert_contains(err.message, below_a_file.text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_request_becomes_slices_of_its_own_track),
        cmocka_unit_test(the_file_is_whole_after_each_write_up_to_its_limit),
        cmocka_unit_test(a_write_that_fails_halfway_is_taken_back),
        cmocka_unit_test(a_flood_neither_blocks_nor_breaks_the_file),
        cmocka_unit_test(a_path_that_cannot_be_written_fails_the_start),
    };
    return cmocka_run_group_tests(tests, make_path, remove_path);
}
