/* Every registered kernel against its op's reference evaluator, and proof that a wrong kernel would be
 * caught. */
#include "tests/unit/unit.h"

#include "core/checked.h"
#include "kernels/fedavg/fedavg.h"
#include "kernels/self_test.h"

static void every_kernel_agrees_with_its_op(void **state)
{
    (void)state;
    fa_error err;
    fa_factory *factory = fa_factory_create(FA_BACKEND_AUTO, &err);
    assert_non_null(factory);
    for (size_t i = 0; i < fa_factory_count(factory); i++) {
        const fa_kernel *kernel = fa_factory_at(factory, i);
        if (kernel->launch && !fa_kernel_self_test(kernel, &err)) {
            fail_msg("%s", err.message);
        }
    }
    fa_factory_free(factory);
}

static void fold(const fa_fold_args *args, size_t count, bool overwrite)
{
    double *sum = args->sum;
    for (size_t i = 0; i < count; i++) {
        sum[i] = overwrite ? 0 : sum[i];
        for (size_t k = 0; k < args->batch; k++) {
            sum[i] += args->weights[k] * ((const float *)args->values[k])[i];
        }
    }
}

static void drops_the_tail(const fa_launch *launch)
{
    fold(&launch->fold, launch->fold.count / 8 * 8, launch->fold.overwrite);
}

static void reads_a_fresh_sum(const fa_launch *launch)
{
    fold(&launch->fold, launch->fold.count, false);
}

static void writes_past_the_end(const fa_launch *launch)
{
    fold(&launch->fold, launch->fold.count + 1, launch->fold.overwrite);
}

static void sums_in_f32(const fa_launch *launch)
{
    fold(&launch->fold, launch->fold.count, launch->fold.overwrite);
    double *sum = launch->fold.sum;
    sum[0] = (float)sum[0];
}

static void wrong_kernels_are_caught(void **state)
{
    (void)state;
    static const struct {
        void (*launch)(const fa_launch *launch);
        const char *message;
    } faults[] = {
        {drops_the_tail, "output 0 should be"},
        {reads_a_fresh_sum, "nan"},
        {writes_past_the_end, "wrote past its output"},
        {sums_in_f32, "output 0 should be"},
    };
    for (size_t i = 0; i < FA_COUNT(faults); i++) {
        fa_kernel kernel = {FA_OP_FEDAVG, "Faulty", FA_DENSE_FOLD(FA_F32, FA_F64),
                            .launch = faults[i].launch};
        fa_error err;
        assert_false(fa_kernel_self_test(&kernel, &err));
        assert_int_equal(err.code, FA_CORRUPT);
        assert_contains(err.message, faults[i].message);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_kernel_agrees_with_its_op),
        cmocka_unit_test(wrong_kernels_are_caught),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
