/* Indexed updates, folded into sums that are in memory or paged, beside a plain loop. */
#include "tests/unit/unit.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/checked.h"
#include "core/pager.h"
#include "kernels/fedavg/fedavg.h"
#include "server/aggregate/fold/scatter.h"

enum {
    ELEMENTS = 6 << 20,
    WINDOW = 2 << 20,
    /* A slice that lies across two folios, and the error of the system's count. */
    MOST_RESIDENT = WINDOW + 2 * FA_PAGER_FOLIO + (4 << 20),
    STRIDE = 1000003, /* a prime, so stepping by it visits each place once */
};

/* An update has `count` of the first `places` indices: evenly spread, or shuffled. */
typedef struct {
    size_t count, places, width;
    bool unsorted;
} spread;

static const fa_kernel *real_kernel;
static uint64_t most_resident;
static size_t launches;

static uint64_t resident_file_bytes(void)
{
    char text[160] = "";
    FILE *statm = fopen("/proc/self/statm", "r");
    assert_non_null(fgets(text, sizeof text, statm));
    fclose(statm);
    return strtoul(strchr(strchr(text, ' ') + 1, ' '), NULL, 10) * (uint64_t)getpagesize();
}

static void launch_and_watch(const fa_launch *launch)
{
    real_kernel->launch(launch);
    if (launches++ % 4 == 0) {
        most_resident = fa_max(most_resident, resident_file_bytes());
    }
}

static const fa_kernel watched = {.launch = launch_and_watch};
static const fa_entry entry = {.elements = ELEMENTS, .fold_dtype = FA_F64};

/* Makes the update, and adds it to `expected`. */
static fa_part stage(fa_staged_update *update, spread shape, fa_sample *random, double *expected)
{
    int64_t *indices = malloc(shape.count * (sizeof(int64_t) + shape.width * sizeof(float)));
    float *values = (float *)(indices + shape.count);
    size_t gap = shape.places / shape.count;
    for (size_t i = 0; i < shape.count; i++) {
        size_t index = shape.unsorted ? i * STRIDE % shape.places : i * gap + fa_sample_random(random) % gap;
        indices[i] = (int64_t)index;
        for (size_t column = 0; column < shape.width; column++) {
            float value = values[i * shape.width + column] = (float)fa_sample_uniform(random);
            expected[index * shape.width + column] += 3.0 * value;
        }
    }
    *update = (fa_staged_update){.stage.room.memory = (char *)indices};
    update->terms[entry.purpose] = (fa_term){3, 1};
    return (fa_part){.entry = &entry,
                     .fold = &watched,
                     .key_count = shape.count,
                     .value_count = shape.count * shape.width,
                     .dtype = FA_F32,
                     .key_dtype = FA_I64,
                     .layout = shape.width > 1 ? FA_ROWS : FA_SPARSE,
                     .unsorted = shape.unsorted};
}

static void check(spread shape, size_t updates, bool paged)
{
    fa_error err;
    uint64_t bytes = ELEMENTS * sizeof(double);
    fa_pager_configure(&(fa_pager_options){"/tmp", .allowance = paged ? 0 : bytes, .window = WINDOW});
    double *expected = calloc(ELEMENTS, sizeof *expected);
    fa_scatter scatter = {
        .count = updates, .sum = fa_pager_allocate(bytes, &err), .scratch = malloc(FA_SCATTER_SCRATCH)};
    assert_int_equal(fa_pager_is_paged(scatter.sum), paged);
    fa_staged_update *staged = calloc(updates, sizeof *staged);
    fa_part parts[FA_MAX_SWEEP];
    fa_sample random = {.random = 1};
    for (size_t k = 0; k < updates; k++) {
        parts[k] = stage(&staged[k], shape, &random, expected);
        scatter.updates[k] = &staged[k];
        scatter.parts[k] = &parts[k];
    }
    fa_factory *factory = fa_factory_create(FA_BACKEND_AUTO, &err);
    fa_params params = FA_INDEXED_FOLD(parts[0].layout, FA_F32, FA_I64, FA_F64);
    real_kernel = fa_factory_match(factory, FA_OP_FEDAVG, &params, &err);

    uint64_t before = resident_file_bytes();
    most_resident = launches = 0;
    assert_true(fa_scatter_run(&scatter, &err));
    assert_in_range(most_resident, 0, before + MOST_RESIDENT);
    if (shape.width == 1) { /* regrouped entries share their launches */
        assert_in_range(launches, 1, updates * shape.count / 30);
    }
    assert_true(fa_pager_equal(scatter.sum, expected, bytes));

    for (size_t k = 0; k < updates; k++) {
        free(staged[k].stage.room.memory);
    }
    free(staged);
    fa_factory_free(factory);
    fa_pager_free(scatter.sum, bytes);
    free(scatter.scratch);
    free(expected);
}

static void a_full_sweep_adds_every_entry(void **state)
{
    (void)state;
    check((spread){ELEMENTS / 100, ELEMENTS, 1}, FA_MAX_SWEEP, false);
    check((spread){ELEMENTS / 100, ELEMENTS, 1}, FA_MAX_SWEEP, true);
}

static void paged_sums_stay_within_the_window(void **state)
{
    (void)state;
    check((spread){2000, ELEMENTS, 1}, 1, true);
    check((spread){2000, ELEMENTS, 1}, 3, true);
    check((spread){200000, ELEMENTS, 1, .unsorted = true}, 2, true);
    check((spread){300000, ELEMENTS / 8, 1, .unsorted = true}, 1, true); /* they overflow the buffer */
    check((spread){300, ELEMENTS / 8, 8}, 2, true);
    check((spread){100, ELEMENTS / 8, 8, .unsorted = true}, 2, true);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_full_sweep_adds_every_entry),
        cmocka_unit_test(paged_sums_stay_within_the_window),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
