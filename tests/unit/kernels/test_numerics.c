/* Whole averages, from folding to rounding, under each back end. */
#include "tests/unit/unit.h"

#include <float.h>

#include "core/checked.h"
#include "core/scalar.h"
#include "kernels/fedavg/fedavg.h"
#include "kernels/mean/mean.h"
#include "kernels/totals.h"

/* Each value is sent this many times over, so that it passes through both a vector loop and a tail. */
enum {
    COPIES = 19
};

typedef struct {
    const fa_factory *factory;
    fa_dtype dtype;
    fa_totals totals;
    fa_exact sum[COPIES];
} average;

static void launch(const average *self, const char *op, fa_params params, fa_launch arguments)
{
    _Alignas(64) char workspace[FA_MAX_WORKSPACE];
    fa_error err;
    arguments.workspace = workspace;
    fa_factory_match(self->factory, op, &params, &err)->launch(&arguments);
}

static void spread(uint64_t *array, fa_dtype dtype, uint64_t bits)
{
    for (size_t i = 0; i < COPIES; i++) {
        memcpy((char *)array + i * fa_dtype_size(dtype), &bits, fa_dtype_size(dtype));
    }
}

static uint64_t bits_of(fa_dtype dtype, double value)
{
    uint64_t bits = 0;
    fa_scalar_store(dtype, &bits, 0, value);
    return bits;
}

static void add(average *self, fa_dtype wire, uint64_t bits, double weight, bool is_delta)
{
    uint64_t values[COPIES];
    spread(values, wire, bits);
    fa_fold_args args = {
        COPIES, 1, {values}, .weights = {weight}, .overwrite = self->totals.count == 0, .sum = self->sum};
    launch(self, FA_OP_FEDAVG, (fa_params)FA_DENSE_FOLD(wire, fa_sum_dtype(self->dtype, FA_F64)),
           (fa_launch){.fold = args});
    fa_totals one = fa_totals_of(weight, is_delta);
    fa_totals_merge(&self->totals, &one);
}

static uint64_t finish(const average *self, uint64_t base)
{
    uint64_t model[COPIES];
    spread(model, self->dtype, base);
    launch(self, FA_OP_MEAN, (fa_params)FA_MEAN_PARAMS(self->dtype, fa_sum_dtype(self->dtype, FA_F64)),
           (fa_launch){.mean = {COPIES, self->sum, &self->totals, model}});
    size_t size = fa_dtype_size(self->dtype);
    assert_memory_equal(model, (char *)model + size, (COPIES - 1) * size);
    return model[0] & UINT64_MAX >> (64 - 8 * size);
}

static uint64_t next_random(uint64_t *seed)
{
    *seed = *seed * UINT64_C(6364136223846793005) + 1;
    return *seed ^ *seed >> 32;
}

static double random_weight(uint64_t *seed)
{
    double fraction = (double)(next_random(seed) >> 12) * 0x1p-52;
    return ldexp(1 + fraction, (int)(next_random(seed) % 85) - 32);
}

static void equal_values_come_back_exactly(void **state)
{
    uint64_t seed = 1;
    for (fa_dtype dtype = FA_F32; dtype <= FA_BOOL; dtype++) {
        uint64_t mask = dtype == FA_BOOL ? 1 : UINT64_MAX >> (64 - 8 * fa_dtype_size(dtype));
        const uint64_t extremes[] = {1, mask, mask >> 1, mask - (mask >> 1)};
        for (size_t trial = 0; trial < 60; trial++) {
            uint64_t bits = trial < FA_COUNT(extremes) ? extremes[trial] : next_random(&seed) & mask;
            double value = fa_scalar_load(dtype, &bits, 0);
            if (!isfinite(value) || value == 0) {
                continue;
            }
            average mean = {*state, dtype};
            for (size_t k = 0; k <= trial % 20; k++) {
                add(&mean, dtype, bits, random_weight(&seed), false);
            }
            assert_int_equal(finish(&mean, UINT64_MAX), bits);
        }
    }
}

static void a_thousand_clients_stay_within_an_ulp(void **state)
{
    uint64_t seed = 2;
    for (int trial = 0; trial < 10; trial++) {
        average mean = {*state, FA_F32};
        long double sum = 0;
        long double total = 0;
        for (int k = 0; k < 1000; k++) {
            float value = (float)(next_random(&seed) % 1000000) / 7e5F - 0.5F;
            double weight = (double)(next_random(&seed) % 60000 + 1) / 3;
            bool is_delta = k % 3 == 0;
            add(&mean, FA_F32, bits_of(FA_F32, value), weight, is_delta);
            sum += weight * ((long double)value + (is_delta ? 0.75L : 0));
            total += weight;
        }
        uint64_t expected = bits_of(FA_F32, (float)(sum / total));
        assert_in_range(finish(&mean, bits_of(FA_F32, 0.75)), expected - 1, expected + 1);
    }
}

static void floats_are_rounded_once_and_stay_finite(void **state)
{
    static const struct {
        fa_dtype dtype;
        double value;
        uint64_t expected;
    } cases[] = {
        {FA_F16, 1 + 0x1p-11, 0x3c00},           /* a tie, down to even */
        {FA_F16, 1 + 0x3p-11, 0x3c02},           /* a tie, up to even */
        {FA_F16, 1 + 0x1p-11 + 0x1p-50, 0x3c01}, /* by way of f32 these two would be ties */
        {FA_F16, 1 + 0x3p-11 - 0x1p-50, 0x3c01},
        {FA_F16, 0x1p-25, 0},
        {FA_F16, -0x1.00000001p-25, 0x8001},
        {FA_F16, 65520, 0x7bff},
        {FA_BF16, 1 + 0x1p-8, 0x3f80},
        {FA_BF16, 1 + 0x1p-8 + 0x1p-50, 0x3f81},
        {FA_BF16, 1 + 0x3p-8 - 0x1p-50, 0x3f81},
        {FA_BF16, 0x1p-134, 0},
        {FA_BF16, 0x1.00000001p-134, 1},
        {FA_BF16, -1e300, 0xff7f},
        {FA_F32, 1e300, 0x7f7fffff},
    };
    for (size_t i = 0; i < FA_COUNT(cases); i++) {
        average mean = {*state, cases[i].dtype};
        add(&mean, FA_F64, bits_of(FA_F64, cases[i].value), 1, false);
        assert_int_equal(finish(&mean, 0), cases[i].expected);
    }
}

static void a_zero_delta_keeps_even_a_huge_base(void **state)
{
    average mean = {*state, FA_F64};
    add(&mean, FA_F64, 0, 1e15, true);
    add(&mean, FA_F64, 0, 0.1, true);
    assert_int_equal(finish(&mean, bits_of(FA_F64, DBL_MAX / 3)), bits_of(FA_F64, DBL_MAX / 3));
}

static void integers_round_to_nearest_with_ties_to_even(void **state)
{
    static const struct {
        fa_dtype dtype;
        int64_t values[2];
        double weights[2];
        int64_t expected;
    } cases[] = {
        {FA_I64, {10, 20}, {1, 3}, 18},
        {FA_I32, {10, 11}, {0.1, 0.1}, 10},
        {FA_I32, {-10, -11}, {0.3, 0.3}, -10},
        {FA_I16, {-30000, 30003}, {0.7, 0.7}, 2},
        {FA_U8, {254, 255}, {1e-9, 1e-9}, 254},
        {FA_I32, {2000000000, 2000000001}, {1000000, 1000001}, 2000000001}, /* close, but no tie */
        {FA_BOOL, {1, 0}, {0.1, 0.1}, 0},
        {FA_BOOL, {1, 0}, {0x1p51 + 1, 0x1p51}, 1},
        {FA_I64, {INT64_MAX, INT64_MAX - 1}, {0.1, 0.1}, INT64_MAX - 1},
        {FA_I64, {INT64_MIN, INT64_MAX}, {FA_MAX_WEIGHT, FA_MAX_WEIGHT}, 0},
        {FA_I64, {INT64_MIN, INT64_MAX}, {FA_MAX_WEIGHT, FA_MIN_WEIGHT}, INT64_MIN},
        {FA_I64, {0, 1}, {FA_MIN_WEIGHT, FA_MIN_WEIGHT * (1 + DBL_EPSILON)}, 1},
        {FA_U64, {-1, -4}, {7, 7}, -2},
    };
    for (size_t i = 0; i < FA_COUNT(cases); i++) {
        average mean = {*state, cases[i].dtype};
        for (size_t k = 0; k < 2; k++) {
            add(&mean, mean.dtype, (uint64_t)cases[i].values[k], cases[i].weights[k], false);
        }
        assert_int_equal(finish(&mean, 0),
                         (uint64_t)cases[i].expected & UINT64_MAX >> (64 - 8 * fa_dtype_size(mean.dtype)));
    }
}

static void ties_are_even_whatever_the_weight(void **state)
{
    uint64_t seed = 3;
    for (int trial = 0; trial < 500; trial++) {
        uint64_t low = next_random(&seed) >> (33 + trial % 30);
        average mean = {*state, trial % 2 ? FA_I32 : FA_I64};
        for (int pair = 0; pair <= trial % 5; pair++) {
            double weight = (double)(next_random(&seed) % 100000 + 1) / 1000;
            add(&mean, mean.dtype, low, weight, false);
            add(&mean, mean.dtype, low + 1, weight, false);
        }
        assert_int_equal(finish(&mean, 0), low + low % 2);
    }
}

static void wide_integers_agree_with_128_bit_arithmetic(void **state)
{
    uint64_t seed = 4;
    for (int trial = 0; trial < 300; trial++) {
        average mean = {*state, FA_U64};
        __uint128_t sum = 0;
        __uint128_t total = 0;
        for (int k = 0; k < 4; k++) {
            uint64_t value = next_random(&seed) >> trial % 64;
            uint64_t weight = (next_random(&seed) >> (11 + trial % 53)) + 1;
            add(&mean, FA_U64, value, ldexp((double)weight, -(trial % 33)), false);
            sum += (__uint128_t)value * weight;
            total += weight;
        }
        uint64_t below = (uint64_t)(sum / total);
        __uint128_t twice_rest = sum % total * 2;
        assert_int_equal(finish(&mean, 0), below + (twice_rest == total ? below % 2 : twice_rest > total));
    }
}

static void rows_can_be_folded_in_strips(void **state)
{
    double sum[3][12] = {{0}};
    const float values[2][9] = {{1, 2, 3, 4, 5, 6, 7, 8, 9}, {-1, [8] = -9}};
    fa_fold_args args = {2,   1,          {values},     {(int32_t[]){2, 0}},
                         {2}, .width = 9, .stride = 12, .sum = &sum[0][1]};
    launch(&(average){*state}, FA_OP_FEDAVG, (fa_params)FA_ROWS_INTO_F64(FA_F32, FA_I32),
           (fa_launch){.fold = args});
    const double expected[3][12] = {{0, -2, [9] = -18}, {0}, {0, 2, 4, 6, 8, 10, 12, 14, 16, 18}};
    assert_memory_equal(sum, expected, sizeof sum);
}

int main(void)
{
    int failures = 0;
    for (fa_backend backend = FA_BACKEND_BLAS; backend <= FA_BACKEND_REFERENCE; backend++) {
        fa_error err;
        fa_factory *factory = fa_factory_create(backend, &err);
        const struct CMUnitTest tests[] = {
            cmocka_unit_test_prestate(equal_values_come_back_exactly, factory),
            cmocka_unit_test_prestate(a_thousand_clients_stay_within_an_ulp, factory),
            cmocka_unit_test_prestate(floats_are_rounded_once_and_stay_finite, factory),
            cmocka_unit_test_prestate(a_zero_delta_keeps_even_a_huge_base, factory),
            cmocka_unit_test_prestate(integers_round_to_nearest_with_ties_to_even, factory),
            cmocka_unit_test_prestate(ties_are_even_whatever_the_weight, factory),
            cmocka_unit_test_prestate(wide_integers_agree_with_128_bit_arithmetic, factory),
            cmocka_unit_test_prestate(rows_can_be_folded_in_strips, factory),
        };
        failures += cmocka_run_group_tests_name(fa_backend_name(backend), tests, NULL, NULL);
        fa_factory_free(factory);
    }
    return failures;
}
