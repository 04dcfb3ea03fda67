/* Binned sums: what they promise, and that every kernel on this CPU keeps it to the bit. */
#include "tests/unit/unit.h"

#include <float.h>

#include "kernels/binned/definition.h"
#include "kernels/binned/fold.h"
#include "kernels/params.h"
#include "kernels/totals.h"

enum {
    UPDATES = 21,
    ELEMENTS = 2048 + 19, /* long enough to be streamed, and with a tail */
};

static fa_binned sum_of(const double *terms, size_t count)
{
    fa_binned sum = {0};
    for (size_t i = 0; i < count; i++) {
        fa_binned_add(&sum, terms[i]);
    }
    return sum;
}

static void assert_sum(double expected, const double *terms, size_t count)
{
    assert_int_equal(fa_f64_bits(fa_binned_value(sum_of(terms, count))), fa_f64_bits(expected));
}

#define ASSERT_SUM(expected, ...)                                                                            \
    assert_sum(expected, (double[]){__VA_ARGS__}, FA_COUNT(((double[]){__VA_ARGS__})))

static void one_term_comes_back_from_every_binade(void **state)
{
    (void)state;
    for (int binade = -1074; binade <= 1000; binade++) {
        double terms[] = {ldexp(1, binade), ldexp(-2 + DBL_EPSILON, binade), ldexp(1 + DBL_EPSILON, binade)};
        for (size_t i = 0; i < FA_COUNT(terms); i++) {
            assert_sum(terms[i], &terms[i], 1);
        }
    }
}

static void zeros_have_the_signs_of_plain_sums(void **state)
{
    (void)state;
    ASSERT_SUM(-0.0, -0.0, -0.0);
    ASSERT_SUM(0.0, -0.0, 0.0, -0.0);
    ASSERT_SUM(0.0, -3, 3);
    ASSERT_SUM(-DBL_TRUE_MIN, -0.0, -DBL_TRUE_MIN);
}

static void cancelling_terms_leave_what_a_plain_sum_loses(void **state)
{
    (void)state;
    for (int binade = -1074; binade <= 930; binade++) {
        ASSERT_SUM(ldexp(1, binade), ldexp(1, binade + 63), ldexp(1, binade), -ldexp(1, binade + 63));
    }
}

/* Each of these fills one bin with slices of 2^31, or is the largest that an update can send. */
static void the_largest_round_does_not_overflow_a_bin(void **state)
{
    (void)state;
    const double terms[] = {0x1.fffffffffffffp9, -0x1.fffffffffffffp9, 0x1p-22, -0x1p-22,
                            0x1p-22 + 0x1p-54,   -0x1p-22 - 0x1p-54,   0x1p999, -0x1p999};
    for (size_t i = 0; i < FA_COUNT(terms); i++) {
        for (int rise = 0; rise < 3; rise++) {
            double large =
                ldexp(rise > 0, 32 * (rise - 1)); /* two that cancel leave the rest in lower bins */
            fa_binned sum = sum_of(&terms[i], 1);
            for (uint64_t count = 1; count < FA_MAX_ROUND_CLIENTS; count *= 2) {
                fa_binned_merge(&sum, sum);
            }
            fa_binned_merge(&sum, sum_of((double[]){large, -large}, 2));
            double exact = terms[i] * (double)FA_MAX_ROUND_CLIENTS;
            assert_true(fabs(fa_binned_value(sum) - exact) <= (double)FA_MAX_ROUND_CLIENTS * 0x1p-64 * large);
        }
    }
}

/* The terms are whole and below 2^110, so 128-bit integers hold their true sum. */
static void the_error_is_within_its_bound(void **state)
{
    (void)state;
    fa_sample random = {.random = 1};
    for (int trial = 0; trial < 2000; trial++) {
        double terms[100];
        __int128_t exact = 0;
        double largest = 0;
        for (size_t i = 0; i < FA_COUNT(terms); i++) {
            int binade = (int)(fa_sample_random(&random) % (uint64_t)(trial % 110 + 1));
            terms[i] = i % 4 == 1 ? -terms[i - 1] : rint(ldexp(fa_sample_uniform(&random), binade));
            exact += (__int128_t)terms[i];
            largest = fmax(largest, fabs(terms[i]));
        }
        double error = fabs((double)((__int128_t)fa_binned_value(sum_of(terms, FA_COUNT(terms))) - exact));
        assert_true(error <= DBL_EPSILON * fabs((double)exact) + 100 * 0x1p-64 * largest);
    }
}

static void swap_bytes(const fa_array *array, size_t a, size_t b)
{
    unsigned char *left = fa_array_at(array, a, 0);
    unsigned char *right = fa_array_at(array, b, 0);
    for (size_t i = 0; i < fa_values_bytes(array->dtype, array->count); i++) {
        unsigned char held = left[i];
        left[i] = right[i];
        right[i] = held;
    }
}

static void shuffle_updates(fa_sample *sample, uint64_t seed)
{
    sample->random = seed;
    for (size_t k = 1; k < UPDATES; k++) {
        size_t other = fa_sample_random(sample) % (k + 1);
        swap_bytes(&sample->values, k, other);
        if (sample->keys.data) {
            swap_bytes(&sample->keys, k, other);
        }
        double weight = sample->weights[k];
        sample->weights[k] = sample->weights[other];
        sample->weights[other] = weight;
    }
}

/* Whether the kernel, given another order, batch and piece, ends with the bits that its rival does. */
static bool agree_when_shuffled(const fa_kernel *kernel, const fa_kernel *rival, size_t trial)
{
    fa_sample_plan plan = {7, ELEMENTS, UPDATES, FA_MAX_BATCH,       4096,
                           2, 13,       32,      .fresh = trial % 2, .awkward = true};
    fa_sample samples[2];
    fa_error err;
    assert_true(fa_sample_create(&samples[0], kernel->op, &kernel->params, &plan, &err));
    plan.batch = trial % FA_MAX_BATCH + 1;
    plan.piece = trial % 3 ? plan.piece : 96;
    assert_true(fa_sample_create(&samples[1], kernel->op, &kernel->params, &plan, &err));
    shuffle_updates(&samples[1], trial);
    fa_fedavg_evaluate_kernel(&samples[0], rival);
    fa_fedavg_evaluate_kernel(&samples[1], kernel);
    bool same =
        memcmp(samples[0].output.data, samples[1].output.data, fa_array_bytes(&samples[0].output)) == 0;
    fa_sample_free(&samples[0]);
    fa_sample_free(&samples[1]);
    return same;
}

static void no_order_batch_or_instruction_set_changes_a_bit(void **state)
{
    (void)state;
    fa_error err;
    fa_factory *factory = fa_factory_create(FA_BACKEND_REFERENCE, &err);
    size_t tried = 0;
    for (size_t i = 0; i < fa_factory_count(factory); i++) {
        const fa_kernel *kernel = fa_factory_at(factory, i);
        if (kernel->launch && strcmp(kernel->op, FA_OP_FEDAVG) == 0 &&
            fa_params_dtype(&kernel->params, "sum") == FA_BINNED) {
            const fa_kernel *reference = fa_factory_match(factory, kernel->op, &kernel->params, &err);
            if (!agree_when_shuffled(kernel, reference, tried++)) {
                fail_msg("%s on %s differs", kernel->name, fa_isa_name(kernel->isa));
            }
        }
    }
    assert_true(tried >= 36);

    const fa_kernel *plain =
        fa_factory_match(factory, FA_OP_FEDAVG, &(fa_params)FA_DENSE_FOLD(FA_F32, FA_F64), &err);
    assert_false(agree_when_shuffled(plain, plain, 1));
    fa_factory_free(factory);
}

enum {
    TILE = 16
};

/* A few steps of f32 from a size at which the short cut of two_bins.h begins or ends for this weight. */
static float draw_near_an_edge(fa_sample *random, double weight)
{
    double edges[] = {0x1p10 / weight, 0x1p-22 / weight, ldexp(1, -(int)(fa_sample_random(random) % 48)), 0};
    fa_element value = {.f32 = (float)edges[fa_sample_random(random) % FA_COUNT(edges)]};
    value.u32 += (uint32_t)(fa_sample_random(random) % 5) - (value.u32 > 0 ? 2 : 0);
    return fa_sample_random(random) % 2 ? value.f32 : -value.f32;
}

/* Each batch is ordinary but for one element. One weight in four has too many bits for the short cut. */
static void check_edges(const fa_kernel *kernel, fa_sample *random)
{
    fa_binned expected[TILE] = {0};
    fa_binned got[TILE];
    for (int pass = 0; pass < 3; pass++) {
        float values[FA_MAX_BATCH][TILE];
        size_t batch = fa_sample_random(random) % (pass == 2 ? FA_MAX_BATCH : 2) + 1;
        size_t odd_one = fa_sample_random(random) % TILE;
        fa_fold_args args = {.count = TILE, .batch = batch, .overwrite = pass == 0, .sum = got};
        for (size_t k = 0; k < batch; k++) {
            int bits = (int)(fa_sample_random(random) % 40);
            double whole = floor(ldexp(1 + fabs(fa_sample_uniform(random)), bits));
            args.weights[k] = ldexp(whole, (int)(fa_sample_random(random) % 12) - bits);
            args.values[k] = values[k];
            for (size_t i = 0; i < TILE; i++) {
                values[k][i] = i == odd_one ? draw_near_an_edge(random, args.weights[k])
                                            : (float)copysign(0.2, fa_sample_uniform(random)) +
                                                  (float)fa_sample_uniform(random) / 32;
                fa_binned_define_add(&expected[i], args.weights[k] * values[k][i]);
            }
        }
        kernel->launch(&(fa_launch){.fold = args});
        assert_memory_equal(got, expected, sizeof got);
    }
}

static void the_short_cut_for_ordinary_values_changes_no_bit(void **state)
{
    (void)state;
    fa_error err;
    fa_factory *factory = fa_factory_create(FA_BACKEND_AUTO, &err);
    size_t tried = 0;
    for (size_t i = 0; i < fa_factory_count(factory); i++) {
        const fa_kernel *kernel = fa_factory_at(factory, i);
        if (kernel->launch && strcmp(kernel->name, "FedAvg(f32, binned, dense)") == 0) {
            fa_sample random = {.random = ++tried};
            for (int trial = 0; trial < 10000; trial++) {
                check_edges(kernel, &random);
            }
        }
    }
    assert_true(tried > 0);
    fa_factory_free(factory);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_term_comes_back_from_every_binade),
        cmocka_unit_test(zeros_have_the_signs_of_plain_sums),
        cmocka_unit_test(cancelling_terms_leave_what_a_plain_sum_loses),
        cmocka_unit_test(the_largest_round_does_not_overflow_a_bin),
        cmocka_unit_test(the_error_is_within_its_bound),
        cmocka_unit_test(no_order_batch_or_instruction_set_changes_a_bit),
        cmocka_unit_test(the_short_cut_for_ordinary_values_changes_no_bit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
