/* How an update's shapes are matched to the model's, by default and under a rule that allows shorter tensors.
 */
#include <stdlib.h>
#include <unistd.h>

#include "server/run/journal/stored_update.h"
#include "tests/unit/unit.h"

typedef struct {
    fa_factory *factory;
    fa_model *model;
    fa_schema *schema;
    fa_staging staging;
    fa_staged_update *replayed;
} fixture;

static const fa_update_meta meta = {.client = "site", .weight = 1};
static const float values[12] = {1, 2, 3, 4, 5, 6};

static bool factor_may_be_shorter(const fa_tensor *model, uint8_t *axis)
{
    *axis = 1;
    return strcmp(model->name, "factor") == 0;
}

static fixture open_fixture(bool (*may_be_shorter)(const fa_tensor *model, uint8_t *axis))
{
    fa_error err;
    fixture self = {fa_factory_create(FA_BACKEND_AUTO, &err), fa_model_create(&err)};
    const uint64_t shape[] = {3, 4};
    assert_true(fa_model_add(self.model, &(fa_tensor){"factor", FA_F32, FA_DENSE, 2, shape, values}, &err));
    assert_true(fa_model_add(self.model, &(fa_tensor){"other", FA_F32, FA_DENSE, 2, shape, values}, &err));
    fa_schema_rules rules = {self.factory, FA_F64, .may_be_shorter = may_be_shorter};
    self.schema = fa_schema_create(self.model, &rules, &err);
    assert_non_null(self.schema);
    self.staging.budget = fa_budget_create((fa_usage){1 << 20, 1 << 20}, &err);
    return self;
}

static void close_fixture(fixture *self)
{
    fa_update_free(self->replayed);
    fa_budget_free(self->staging.budget);
    fa_schema_free(self->schema);
    fa_model_free(self->model);
    fa_factory_free(self->factory);
}

static fa_code try_shape(fixture *self, const char *name, uint64_t rows, uint64_t columns, bool delta)
{
    fa_error err = {FA_OK};
    fa_staged_update *update = fa_update_create(self->schema, &self->staging, &meta, delta, &err);
    fa_update_add(update, &(fa_tensor){name, FA_F32, FA_DENSE, 2, (const uint64_t[]){rows, columns}}, &err);
    fa_update_free(update);
    return err.code;
}

static void by_default_a_shape_must_be_the_models(void **state)
{
    (void)state;
    fixture self = open_fixture(NULL);
    assert_int_equal(try_shape(&self, "factor", 3, 4, false), FA_OK);
    assert_int_equal(try_shape(&self, "factor", 3, 2, false), FA_SHAPE_MISMATCH);
    close_fixture(&self);
}

static void a_rule_can_allow_less_along_one_axis(void **state)
{
    (void)state;
    fixture self = open_fixture(factor_may_be_shorter);
    assert_int_equal(try_shape(&self, "factor", 3, 4, true), FA_TYPE_MISMATCH);
    assert_int_equal(try_shape(&self, "factor", 3, 2, false), FA_OK);
    assert_int_equal(try_shape(&self, "factor", 3, 2, true), FA_TYPE_MISMATCH);
    assert_int_equal(try_shape(&self, "factor", 3, 0, false), FA_SHAPE_MISMATCH);
    assert_int_equal(try_shape(&self, "factor", 3, 5, false), FA_SHAPE_MISMATCH);
    assert_int_equal(try_shape(&self, "factor", 2, 4, false), FA_SHAPE_MISMATCH);
    assert_int_equal(try_shape(&self, "other", 3, 2, false), FA_SHAPE_MISMATCH);
    close_fixture(&self);
}

static bool replay(void *context, void **message, fa_error *err)
{
    fixture *self = context;
    const Fedagg__Store__Update *stored = *message;
    fa_ledger_entry entry;
    assert_true(fa_entry_read(stored->entry, 1, &entry, err));
    self->replayed = fa_update_read(stored, &entry, self->schema, &self->staging, err);
    return self->replayed != NULL;
}

static void a_shorter_tensor_comes_back_from_the_journal(void **state)
{
    (void)state;
    fixture self = open_fixture(factor_may_be_shorter);
    fa_error err;
    fa_staged_update *update = fa_update_create(self.schema, &self.staging, &meta, false, &err);
    assert_true(
        fa_update_add(update, &(fa_tensor){"factor", FA_F32, FA_DENSE, 2, (const uint64_t[]){3, 2}}, &err));
    assert_int_equal(update->meta.payload_bytes, 6 * sizeof(float));
    assert_true(fa_stage_adopt_bytes(&update->stage, values, 6 * sizeof(float), &err));
    update->meta.digest = fa_digest_of(values, 6 * sizeof(float));

    char folder[] = "/tmp/fedagg-shapes-XXXXXX";
    assert_non_null(mkdtemp(folder));
    fa_path paths[] = {fa_path_of("%s/ledger", folder), fa_path_of("%s/segment", folder)};
    fa_records ledger;
    fa_records segment;
    assert_true(fa_records_open(&ledger, &paths[0], 0, 0, &err) &&
                fa_records_open(&segment, &paths[1], 0, 0, &err));
    assert_true(fa_update_write(update, 1, &ledger, &segment, &err) && fa_records_flush(&segment, &err));
    fa_records_reading reading = {
        .type = &fedagg__store__update__descriptor, .visit_message = replay, .context = &self};
    assert_true(fa_records_read(&paths[1], &reading, &err));
    assert_int_equal(self.replayed->parts[0].value_count, 6);
    assert_int_equal(self.replayed->meta.header_hash, update->meta.header_hash);

    fa_records_close(&ledger);
    fa_records_close(&segment);
    unlink(paths[0].text);
    unlink(paths[1].text);
    rmdir(folder);
    fa_update_free(update);
    close_fixture(&self);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(by_default_a_shape_must_be_the_models),
        cmocka_unit_test(a_rule_can_allow_less_along_one_axis),
        cmocka_unit_test(a_shorter_tensor_comes_back_from_the_journal),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
