#include "tests/unit/unit.h"

#include "kernels/fedavg/fedavg.h"
#include "kernels/register.h"

static void do_nothing(const fa_launch *launch)
{
    (void)launch;
}

static fa_registration row_for(fa_dtype wire, fa_backend backend, fa_isa isa)
{
    return (fa_registration){FA_OP_FEDAVG, FA_DENSE_FOLD(wire, FA_F64), backend, isa, fa_create_plain,
                             do_nothing};
}

static fa_factory *create_from(const fa_registration *rows, size_t count, fa_error *err)
{
    const fa_family *family = &(fa_family){rows, count};
    return fa_factory_create_from(&(fa_kernel_table){&family, 1}, &(fa_choice){FA_BACKEND_AUTO}, err);
}

static void assert_rejected(const fa_registration *rows, size_t count, const char *message)
{
    fa_error err;
    assert_null(create_from(rows, count, &err));
    assert_int_equal(err.code, FA_INVALID);
    assert_contains(err.message, message);
}

static void a_duplicate_key_is_an_error(void **state)
{
    (void)state;
    fa_registration rows[] = {row_for(FA_F32, FA_BACKEND_SIMD, FA_ISA_NEON),
                              row_for(FA_F32, FA_BACKEND_SIMD, FA_ISA_AVX2),
                              row_for(FA_F32, FA_BACKEND_SIMD, FA_ISA_NEON)};
    assert_rejected(rows, 3, "FedAvg(f32, f64, dense) for simd on neon: it is a duplicate");
}

static void keys_that_differ_only_in_workspace_are_ambiguous(void **state)
{
    (void)state;
    fa_registration rows[] = {row_for(FA_F32, FA_BACKEND_BLAS, FA_ISA_ANY),
                              row_for(FA_F32, FA_BACKEND_BLAS, FA_ISA_ANY)};
    rows[1].params.slots[2] = (fa_slot){"scratch", FA_WORKSPACE, FA_F64};
    assert_rejected(rows, 2, "ambiguous");
}

static fa_kernel create_greedy(const fa_registration *row)
{
    fa_kernel kernel = fa_create_plain(row);
    kernel.workspace_bytes = FA_MAX_WORKSPACE + 1;
    return kernel;
}

static void senseless_rows_are_errors(void **state)
{
    (void)state;
    fa_registration row = row_for(FA_F32, FA_BACKEND_AUTO, FA_ISA_ANY);
    assert_rejected(&row, 1, "not a back end");
    row.backend = FA_BACKEND_SIMD;
    row.create = create_greedy;
    assert_rejected(&row, 1, "of workspace");
}

static void no_match_lists_the_nearest_first(void **state)
{
    (void)state;
    fa_registration rows[] = {row_for(FA_F16, FA_BACKEND_REFERENCE, FA_ISA_ANY),
                              row_for(FA_F32, FA_BACKEND_REFERENCE, FA_ISA_ANY),
                              row_for(FA_F32, FA_BACKEND_SIMD, FA_ISA_ANY)};
    fa_error err;
    fa_factory *factory = create_from(rows, 3, &err);
    fa_params wanted = FA_DENSE_FOLD(FA_F32, FA_F32);
    assert_null(fa_factory_match(factory, FA_OP_FEDAVG, &wanted, &err));
    assert_int_equal(err.code, FA_NO_KERNEL);
    assert_string_equal(err.message, "there is no kernel FedAvg(f32, f32, dense); the nearest are "
                                     "FedAvg(f32, f64, dense), FedAvg(f16, f64, dense)");
    assert_null(fa_factory_match(factory, "Median", &rows[0].params, &err));
    assert_contains(err.message, "that op has none");
    fa_factory_free(factory);
}

static void slots_match_by_the_text_of_their_names(void **state)
{
    (void)state;
    fa_registration row = row_for(FA_F32, FA_BACKEND_REFERENCE, FA_ISA_ANY);
    fa_error err;
    fa_factory *factory = create_from(&row, 1, &err);
    char name[] = "values";
    fa_params wanted = row.params;
    wanted.slots[0].name = name;
    assert_non_null(fa_factory_match(factory, FA_OP_FEDAVG, &wanted, &err));
    name[0] = 'V';
    assert_null(fa_factory_match(factory, FA_OP_FEDAVG, &wanted, &err));
    fa_factory_free(factory);
}

static void a_kernel_for_another_cpu_is_listed_but_never_matched(void **state)
{
    (void)state;
    fa_isa foreign = fa_isa_supported(FA_ISA_NEON) ? FA_ISA_AVX2 : FA_ISA_NEON;
    fa_registration rows[] = {row_for(FA_F32, FA_BACKEND_SIMD, foreign),
                              row_for(FA_F32, FA_BACKEND_REFERENCE, FA_ISA_ANY)};
    fa_error err;
    fa_factory *factory = create_from(rows, 2, &err);
    assert_int_equal(fa_factory_count(factory), 2);
    assert_null(fa_factory_at(factory, 0)->launch);
    assert_ptr_equal(fa_factory_match(factory, FA_OP_FEDAVG, &rows[0].params, &err),
                     fa_factory_at(factory, 1));
    fa_factory_free(factory);
}

/* Wherever the preferred back end has a kernel, it is chosen, for the widest instruction set. */
static void check_preference(fa_backend preferred, const fa_factory *automatic)
{
    fa_error err;
    fa_factory *factory = fa_factory_create(preferred, &err);
    for (size_t i = 0; i < fa_factory_count(factory); i++) {
        const fa_kernel *kernel = fa_factory_at(factory, i);
        const fa_kernel *chosen = fa_factory_match(factory, kernel->op, &kernel->params, &err);
        assert_string_equal(chosen->name, kernel->name);
        if (kernel->launch && kernel->backend == preferred) {
            assert_int_equal(chosen->backend, preferred);
            assert_true(chosen->isa >= kernel->isa);
        } else if (chosen->backend != preferred) {
            assert_ptr_equal(chosen->launch,
                             fa_factory_match(automatic, kernel->op, &kernel->params, &err)->launch);
        }
    }
    fa_factory_free(factory);
}

static void a_preference_holds_where_it_can_and_is_auto_elsewhere(void **state)
{
    (void)state;
    fa_error err;
    fa_factory *automatic = fa_factory_create(FA_BACKEND_AUTO, &err);
    check_preference(FA_BACKEND_BLAS, automatic);
    check_preference(FA_BACKEND_SIMD, automatic);
    check_preference(FA_BACKEND_REFERENCE, automatic);
    fa_factory_free(automatic);
}

static void back_ends_are_found_by_name(void **state)
{
    (void)state;
    fa_backend backend;
    fa_error err;
    assert_true(fa_backend_parse("blas", &backend, &err));
    assert_int_equal(backend, FA_BACKEND_BLAS);
    assert_false(fa_backend_parse("cuda", &backend, &err));
    assert_contains(err.message, "auto, blas, simd, reference");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_duplicate_key_is_an_error),
        cmocka_unit_test(keys_that_differ_only_in_workspace_are_ambiguous),
        cmocka_unit_test(senseless_rows_are_errors),
        cmocka_unit_test(no_match_lists_the_nearest_first),
        cmocka_unit_test(slots_match_by_the_text_of_their_names),
        cmocka_unit_test(a_kernel_for_another_cpu_is_listed_but_never_matched),
        cmocka_unit_test(a_preference_holds_where_it_can_and_is_auto_elsewhere),
        cmocka_unit_test(back_ends_are_found_by_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
