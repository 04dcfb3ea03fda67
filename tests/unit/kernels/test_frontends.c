#include "tests/unit/unit.h"

#include "core/checked.h"
#include "kernels/fedavg/fedavg.h"
#include "kernels/params.h"

static const uint64_t shape[] = {10, 7};

static fa_tensor tensor_of(fa_dtype dtype, fa_layout layout, fa_dtype index_dtype, uint64_t entries)
{
    return (fa_tensor){"fc.weight",        dtype,      layout, 2, shape, .index_dtype = index_dtype,
                       .entries = entries, .block = 16};
}

static fa_tensor dense(fa_dtype dtype)
{
    return tensor_of(dtype, FA_DENSE, FA_NO_DTYPE, 0);
}

static fa_abstract infer(const char *op, const fa_operands *operands)
{
    fa_abstract abstract;
    fa_error err;
    if (!fa_op_find(op)->infer_abstract(operands, &abstract, &err)) {
        fail_msg("%s", err.message);
    }
    return abstract;
}

static void fedavg_predicts_bytes_kernel_and_kind(void **state)
{
    (void)state;
    const struct {
        fa_dtype model;
        bool is_delta;
        fa_tensor sent;
        uint64_t bytes;
        const char *kernel;
    } cases[] = {
        {FA_F32, false, dense(FA_BF16), 140, "FedAvg(bf16, f32, dense)"},
        {FA_F16, true, tensor_of(FA_F64, FA_SPARSE, FA_I32, 5), 60, "FedAvg(f64, i32, f32, sparse)"},
        {FA_F32, true, tensor_of(FA_F16, FA_ROWS, FA_I64, 3), 66, "FedAvg(f16, i64, f32, rows)"},
        {FA_F32, true, tensor_of(FA_I8, FA_BLOCKS, FA_NO_DTYPE, 0), 90, "FedAvg(i8, f32, f32, blocks)"},
        {FA_F32, true, tensor_of(FA_I4, FA_BLOCKS, FA_NO_DTYPE, 0), 55, "FedAvg(i4, f32, f32, blocks)"},
        {FA_U32, false, dense(FA_U32), 280, "FedAvg(u32, f64, dense)"},
        {FA_BOOL, false, dense(FA_BOOL), 70, "FedAvg(bool, f64, dense)"},
        {FA_I64, false, dense(FA_I64), 560, "FedAvg(i64, exact, dense)"},
    };
    for (size_t i = 0; i < FA_COUNT(cases); i++) {
        fa_tensor model = dense(cases[i].model);
        fa_abstract abstract = infer(FA_OP_FEDAVG, &(fa_operands){&model, &cases[i].sent, FA_F32});
        assert_int_equal(abstract.extent.key_bytes + abstract.extent.value_bytes, cases[i].bytes);
        assert_int_equal(abstract.is_delta, cases[i].is_delta);
        assert_string_equal(fa_params_name(FA_OP_FEDAVG, &abstract.params).text, cases[i].kernel);
    }
}

static void only_floats_use_the_delta_flag(void **state)
{
    (void)state;
    fa_tensor floats = dense(FA_F32);
    fa_tensor integers = dense(FA_I32);
    assert_true(infer(FA_OP_FEDAVG, &(fa_operands){&floats, &floats, FA_F64, .delta = true}).is_delta);
    assert_false(infer(FA_OP_FEDAVG, &(fa_operands){&integers, &integers, FA_F64, .delta = true}).is_delta);
}

static void fedavg_refuses_from_the_header(void **state)
{
    (void)state;
    const struct {
        fa_dtype model;
        bool frozen;
        fa_tensor sent;
        fa_code code;
        const char *message;
    } cases[] = {
        {FA_F32,
         false,
         {"fc.weight", FA_F32, FA_DENSE, 2, (uint64_t[]){7, 10}},
         FA_SHAPE_MISMATCH,
         "expected shape [10, 7], got [7, 10]"},
        {FA_F32, false, {"fc.weight", FA_F32, FA_DENSE, 1, shape}, FA_SHAPE_MISMATCH, "got [10]"},
        {FA_F32, false, dense(FA_I8), FA_TYPE_MISMATCH, "expected f32 or another float type, got i8"},
        {FA_I64, false, dense(FA_I32), FA_TYPE_MISMATCH, "expected i64, got i32"},
        {FA_I8, false, tensor_of(FA_I8, FA_BLOCKS, FA_NO_DTYPE, 0), FA_TYPE_MISMATCH, "expected dense i8"},
        {FA_F32, false, tensor_of(FA_F32, FA_ROWS, FA_I32, 11), FA_BAD_INDEX, "at most 10"},
        {FA_F32, true, tensor_of(FA_F32, FA_SPARSE, FA_I32, 1), FA_FROZEN_TENSOR, "is frozen"},
        {FA_F32, true, tensor_of(FA_I8, FA_BLOCKS, FA_NO_DTYPE, 0), FA_FROZEN_TENSOR, "is frozen"},
    };
    for (size_t i = 0; i < FA_COUNT(cases); i++) {
        fa_tensor model = dense(cases[i].model);
        fa_operands operands = {&model, &cases[i].sent, FA_F64, .frozen = cases[i].frozen};
        fa_abstract abstract;
        fa_error err;
        assert_false(fa_op_find(FA_OP_FEDAVG)->infer_abstract(&operands, &abstract, &err));
        assert_int_equal(err.code, cases[i].code);
        assert_contains(err.message, "tensor 'fc.weight'");
        assert_contains(err.message, cases[i].message);
    }
}

static fa_known_value known_value(fa_tensor sent, double weight, bool frozen)
{
    fa_tensor model = dense(FA_F32);
    fa_operands operands = {&model, &sent, FA_F64, weight, .frozen = frozen};
    fa_abstract abstract = infer(FA_OP_FEDAVG, &operands);
    return fa_fedavg_infer_value(&operands, &abstract);
}

static void some_results_need_no_launch(void **state)
{
    (void)state;
    fa_tensor empty = tensor_of(FA_F32, FA_SPARSE, FA_I32, 0);
    assert_int_equal(known_value(dense(FA_F32), 1, false), FA_VALUE_UNKNOWN);
    assert_int_equal(known_value(dense(FA_F32), 0, false), FA_VALUE_UNCHANGED);
    assert_int_equal(known_value(dense(FA_F32), 1, true), FA_VALUE_UNCHANGED);
    assert_int_equal(known_value(empty, 1, true), FA_VALUE_UNCHANGED);
    assert_int_equal(known_value(empty, 1, false), FA_VALUE_TOTALS_ONLY);
}

static size_t assert_served_if_accepted(const fa_factory *factory, const char *op,
                                        const fa_operands *operands)
{
    fa_abstract abstract;
    fa_error err;
    if (!fa_op_find(op)->infer_abstract(operands, &abstract, &err)) {
        return 0;
    }
    const fa_kernel *kernel = fa_factory_match(factory, op, &abstract.params, &err);
    assert_string_equal(kernel ? "" : err.message, "");
    assert_true(kernel && kernel->workspace_bytes <= FA_MAX_WORKSPACE);
    return 1;
}

static void check_all_operands(const fa_factory *factory, fa_dtype accumulate, fa_dtype index_dtype,
                               bool binned)
{
    size_t folds = 0;
    size_t merges = 0;
    for (fa_dtype stored = FA_F64; stored <= FA_BOOL; stored++) {
        fa_tensor model = dense(stored);
        assert_true(assert_served_if_accepted(factory, FA_OP_MEAN, &(fa_operands){&model, NULL, accumulate}));
        assert_true(assert_served_if_accepted(factory, FA_OP_MERGE,
                                              &(fa_operands){&model, NULL, accumulate, .binned = binned}));
        assert_int_equal(assert_served_if_accepted(factory, FA_OP_PEAK, &(fa_operands){.sent = &model}),
                         stored <= FA_BF16 || stored == FA_BOOL);
        for (fa_dtype wire = FA_F64; wire < FA_DTYPE_COUNT; wire++) {
            for (fa_layout layout = FA_DENSE; layout < FA_LAYOUT_COUNT; layout++) {
                fa_tensor sent = tensor_of(wire, layout, index_dtype, 2);
                folds += assert_served_if_accepted(
                    factory, FA_OP_FEDAVG, &(fa_operands){&model, &sent, accumulate, .binned = binned});
                sent.entries = 0;
                merges += assert_served_if_accepted(
                    factory, FA_OP_MERGE, &(fa_operands){&model, &sent, accumulate, .binned = binned});
            }
        }
    }
    /* Each float type takes four floats in three layouts, and blocks of i8 or i4. Each of the nine others
     * takes itself. */
    assert_int_equal(folds, 4 * (4 * 3 + 2) + 9);
    assert_int_equal(merges, FA_BOOL); /* each type takes sums of one kind */
}

static void whatever_a_frontend_accepts_has_a_kernel(void **state)
{
    (void)state;
    for (fa_backend backend = FA_BACKEND_AUTO; backend <= FA_BACKEND_REFERENCE; backend++) {
        fa_error err;
        fa_factory *factory = fa_factory_create(backend, &err);
        check_all_operands(factory, FA_F64, FA_I32, false);
        check_all_operands(factory, FA_F64, FA_I64, false);
        check_all_operands(factory, FA_F32, FA_I32, false);
        check_all_operands(factory, FA_F32, FA_I64, false);
        check_all_operands(factory, FA_F64, FA_I32, true);
        check_all_operands(factory, FA_F64, FA_I64, true);
        fa_factory_free(factory);
    }
    assert_null(fa_op_find("FedSum"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(fedavg_predicts_bytes_kernel_and_kind),
        cmocka_unit_test(only_floats_use_the_delta_flag),
        cmocka_unit_test(fedavg_refuses_from_the_header),
        cmocka_unit_test(some_results_need_no_launch),
        cmocka_unit_test(whatever_a_frontend_accepts_has_a_kernel),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
