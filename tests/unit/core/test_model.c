#include "tests/unit/unit.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/fs.h"
#include "fedagg/model.h"

static fa_error err;

static int create(void **state)
{
    *state = fa_model_create(&err);
    return *state ? 0 : -1;
}

static int destroy(void **state)
{
    fa_model_free(*state);
    return 0;
}

static bool add_vector(fa_model *model, const char *name, fa_dtype dtype, uint64_t length, const void *values)
{
    return fa_model_add(model, &(fa_tensor){name, dtype, FA_DENSE, 1, &length, values}, &err);
}

static void names_and_shapes_are_copied(void **state)
{
    char name[] = "fc.weight";
    uint64_t shape[] = {2, 3};
    assert_true(fa_model_add(*state, &(fa_tensor){name, FA_F32, FA_DENSE, 2, shape}, &err));
    name[0] = 'x';
    shape[0] = 9;
    const fa_tensor *found = fa_model_find(*state, "fc.weight");
    assert_ptr_equal(found, fa_model_tensors(*state));
    assert_int_equal(found->shape[0], 2);
    assert_int_equal(fa_model_bytes(*state), 24);
    assert_null(fa_model_find(*state, name));
}

static void a_refused_tensor_changes_nothing(void **state)
{
    assert_true(add_vector(*state, "w", FA_U8, FA_MAX_BYTES, NULL));
    assert_false(add_vector(*state, "w", FA_U8, 0, NULL));
    assert_int_equal(err.code, FA_REPEATED_TENSOR);
    assert_false(add_vector(*state, "v", FA_U8, 1, NULL));
    assert_int_equal(err.code, FA_LIMIT_EXCEEDED);
    assert_false(add_vector(*state, "__metadata__", FA_U8, 0, NULL));
    assert_int_equal(err.code, FA_BAD_NAME);
    assert_false(
        fa_model_add(*state, &(fa_tensor){"s", FA_F32, .layout = FA_SPARSE, .index_dtype = FA_I32}, &err));
    assert_int_equal(err.code, FA_MALFORMED);
    assert_int_equal(fa_model_count(*state), 1);
    assert_int_equal(fa_model_bytes(*state), FA_MAX_BYTES);
}

static void tensors_are_found_up_to_the_limit(void **state)
{
    for (int i = 0; i <= FA_MAX_TENSORS; i++) {
        char name[16];
        snprintf(name, sizeof name, "t%d", i);
        assert_int_equal(add_vector(*state, name, FA_U8, 1, NULL), i < FA_MAX_TENSORS);
    }
    assert_ptr_equal(fa_model_find(*state, "t123456"), fa_model_tensors(*state) + 123456);
}

static void allocation_packs_the_tensors_in_order(void **state)
{
    assert_true(add_vector(*state, "odd", FA_U8, 3, NULL));
    assert_true(add_vector(*state, "empty", FA_F32, 0, NULL));
    assert_true(add_vector(*state, "wide", FA_F64, 2, NULL));
    char *start = fa_model_allocate(*state, &err);
    assert_int_equal((uintptr_t)start % 4096, 0);
    assert_ptr_equal(fa_model_find(*state, "odd")->values, start);
    assert_ptr_equal(fa_model_find(*state, "wide")->values, start + 3);
    assert_memory_equal(start, (char[19]){0}, 19);
}

static void metadata_is_replaced_in_place(void **state)
{
    assert_true(fa_model_set_metadata(*state, "a", "1", &err));
    assert_true(fa_model_set_metadata(*state, "b", "2", &err));
    assert_true(fa_model_set_metadata(*state, "a", "3", &err));
    assert_true(fa_model_set_metadata(*state, "a", fa_model_get_metadata(*state, "a"), &err));
    assert_false(fa_model_set_metadata(*state, "a", "\xff", &err));
    size_t count;
    const fa_text_pair *entries = fa_model_metadata(*state, &count);
    assert_int_equal(count, 2);
    assert_string_equal(entries[0].key, "a");
    assert_string_equal(entries[0].value, "3");
    assert_null(fa_model_get_metadata(*state, "c"));
}

static void metadata_is_bounded(void **state)
{
    static char large[FA_MAX_METADATA_ENTRY];
    memset(large, 'x', sizeof large - 1);
    assert_false(fa_model_set_metadata(*state, "kk", large, &err));
    for (const char *key = "abcdefghijklmnop"; *key; key++) {
        assert_true(fa_model_set_metadata(*state, (char[]){*key, 0}, large, &err));
    }
    assert_false(fa_model_set_metadata(*state, "z", "", &err));
    assert_int_equal(err.code, FA_LIMIT_EXCEEDED);
    assert_true(fa_model_set_metadata(*state, "a", "", &err));
    assert_true(fa_model_set_metadata(*state, "z", "", &err));
}

static void a_saved_model_loads_in_order(void **state)
{
    char folder[] = "/tmp/fedagg-model-XXXXXX";
    assert_non_null(mkdtemp(folder));
    fa_path path = fa_path_of("%s/model", folder);
    const char *bytes = "0123456789";
    assert_true(add_vector(*state, "z", FA_U8, 3, bytes));
    assert_true(add_vector(*state, "y", FA_F32, 0, NULL));
    assert_true(add_vector(*state, "x", FA_F64, 0, NULL));
    assert_true(add_vector(*state, "adjacent", FA_BF16, 1, bytes + 3));
    assert_true(add_vector(*state, "apart \"é\"", FA_I16, 2, bytes + 6));
    assert_true(fa_model_set_metadata(*state, "note", "two\nlines", &err));
    assert_true(fa_model_save(*state, path.text, &err));

    assert_true(add_vector(*state, "unset", FA_U8, 1, NULL));
    assert_false(fa_model_save(*state, path.text, &err));

    fa_model *loaded = fa_model_load(path.text, &err);
    assert_non_null(loaded);
    assert_int_equal(fa_model_count(loaded), 5);
    const fa_tensor *tensors = fa_model_tensors(loaded);
    for (size_t i = 0; i < 5; i++) {
        assert_string_equal(tensors[i].name, fa_model_tensors(*state)[i].name);
        assert_int_equal(tensors[i].dtype, fa_model_tensors(*state)[i].dtype);
    }
    assert_int_equal((uintptr_t)tensors[0].values % 64, 0);
    assert_memory_equal(tensors[0].values, "012346789", 9);
    assert_string_equal(fa_model_get_metadata(loaded, "note"), "two\nlines");
    fa_model_free(loaded);
    assert_int_equal(unlink(path.text), 0);
    assert_int_equal(rmdir(folder), 0); /* so the failed save left no draft */
}

#define MODEL_TEST(test) cmocka_unit_test_setup_teardown(test, create, destroy)

int main(void)
{
    const struct CMUnitTest tests[] = {
        MODEL_TEST(names_and_shapes_are_copied),       MODEL_TEST(a_refused_tensor_changes_nothing),
        MODEL_TEST(tensors_are_found_up_to_the_limit), MODEL_TEST(allocation_packs_the_tensors_in_order),
        MODEL_TEST(metadata_is_replaced_in_place),     MODEL_TEST(metadata_is_bounded),
        MODEL_TEST(a_saved_model_loads_in_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
