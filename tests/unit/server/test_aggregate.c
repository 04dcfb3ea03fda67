/* Aggregates that are folded apart and merged, beside one that folds every update. */
#include "tests/unit/unit.h"

#include "core/checked.h"
#include "core/scalar.h"
#include "kernels/totals.h"
#include "server/fold/collapse.h"
#include "server/fold/merge.h"

enum {
    CLIENTS = 6,
    LONG = 3 * 65536 + 70001, /* three waves of a collapse, the last of two tasks */
};

static const fa_tensor tensors[] = {
    {"f64", FA_F64, .rank = 1, .shape = (const uint64_t[]){37}},
    {"i64", FA_I64, .rank = 1, .shape = (const uint64_t[]){5}},
    {"f32", FA_F32, .rank = 1, .shape = (const uint64_t[]){LONG}},
    {"i16", FA_I16, .rank = 1, .shape = (const uint64_t[]){9}},
};

typedef struct {
    fa_factory *factory;
    fa_model *model;
    fa_schema *schema;
    fa_aggregate whole, left, right;
} site;

static site open_site(fa_dtype accumulate, bool binned, size_t tensor_count)
{
    fa_error err;
    site self = {fa_factory_create(FA_BACKEND_AUTO, &err), fa_model_create(&err)};
    for (size_t i = 0; i < tensor_count; i++) {
        assert_true(fa_model_add(self.model, &tensors[i], &err));
    }
    assert_non_null(fa_model_allocate(self.model, &err));
    self.schema = fa_schema_create(self.model, &(fa_schema_rules){self.factory, accumulate, binned}, &err);
    assert_non_null(self.schema);
    assert_true(fa_aggregate_init(&self.whole, self.schema, &err) &&
                fa_aggregate_init(&self.left, self.schema, &err) &&
                fa_aggregate_init(&self.right, self.schema, &err));
    return self;
}

static void close_site(site *self)
{
    fa_aggregate_close(&self->whole);
    fa_aggregate_close(&self->left);
    fa_aggregate_close(&self->right);
    fa_schema_free(self->schema);
    fa_model_free(self->model);
    fa_factory_free(self->factory);
}

static int value_of(size_t client, size_t element)
{
    return (int)((client * 7 + element) % 101) - 50;
}

/* Odd clients send deltas. The first two leave out the first tensor, and the last two the last. */
static void fold(fa_aggregate *aggregate, size_t client, double weight)
{
    const fa_schema *schema = aggregate->schema;
    for (size_t t = client < 2; t < schema->count - (client >= CLIENTS - 2); t++) {
        const fa_entry *entry = &schema->entries[t];
        fa_dtype dtype = entry->tensor->dtype;
        char *values = test_malloc(entry->bytes);
        for (size_t i = 0; i < entry->elements; i++) {
            if (fa_dtype_is_float(dtype)) {
                fa_scalar_store(dtype, values, i, value_of(client, i));
            } else {
                fa_whole_store(dtype, values + i * fa_dtype_size(dtype), value_of(client, i));
            }
        }
        fa_fold_args args = {entry->elements,
                             1,
                             {values},
                             .weights = {weight},
                             .overwrite = !aggregate->tensors[t].has_sum,
                             .sum = fa_aggregate_open_sum(aggregate, entry, 0)};
        entry->fold->launch(&(fa_launch){.fold = args});
        test_free(values);
        fa_totals one = fa_totals_of(weight, client % 2);
        fa_aggregate_count(aggregate, t, &one);
        aggregate->tensors[t].has_sum = true;
    }
}

static void assert_same_state(const fa_aggregate *a, const fa_aggregate *b, size_t first_section)
{
    for (size_t i = first_section; i < fa_aggregate_section_count(a); i++) {
        fa_section ours = fa_aggregate_section(a, i);
        fa_section theirs = fa_aggregate_section(b, i);
        assert_int_equal(ours.size, theirs.size);
        assert_int_equal(memcmp(ours.data, theirs.data, ours.size), 0);
    }
}

static void fold_apart_and_merge(site *self, const double *weights, size_t split)
{
    fa_aggregate_reset(&self->whole);
    fa_aggregate_reset(&self->left);
    fa_aggregate_reset(&self->right);
    for (size_t client = 0; client < CLIENTS; client++) {
        fold(&self->whole, client, weights[client]);
        size_t other = CLIENTS - 1 - client;
        fold(other < split ? &self->left : &self->right, other, weights[other]);
    }
    fa_error err;
    assert_true(fa_aggregate_merge(&self->left, &self->right, &err));
}

static const double whole_weights[CLIENTS] = {1, 2, 3, 40, 500, 7};

/* With whole weights, plain sums are exact too. */
static void every_type_of_sum_merges(void **state)
{
    (void)state;
    for (int kind = 0; kind < 3; kind++) {
        site self = open_site(kind == 0 ? FA_F32 : FA_F64, kind == 2, FA_COUNT(tensors));
        for (size_t split = 2; split <= 4; split += 2) {
            fold_apart_and_merge(&self, whole_weights, split);
            assert_same_state(&self.whole, &self.left, 0);
        }
        close_site(&self);
    }
}

static void binned_sums_and_weights_merge_exactly(void **state)
{
    (void)state;
    const double weights[CLIENTS] = {0.1, 0x1p53, 1e-9, 1.0 / 3, 1.1, 0.7};
    site self = open_site(FA_F64, true, FA_COUNT(tensors));
    fold_apart_and_merge(&self, weights, 3);
    assert_same_state(&self.whole, &self.left, 1);

    fa_error err;
    fa_team *team = fa_team_create(1, 64, &err);
    assert_memory_not_equal(self.whole.tensors, self.left.tensors, FA_COUNT(tensors) * sizeof(fa_tensor_sum));
    fa_aggregate_collapse(&self.whole, team);
    fa_aggregate_collapse(&self.left, team);
    assert_memory_equal(self.whole.tensors, self.left.tensors, FA_COUNT(tensors) * sizeof(fa_tensor_sum));
    fa_team_free(team);
    close_site(&self);
}

static void a_collapse_happens_in_place_and_once(void **state)
{
    (void)state;
    site self = open_site(FA_F64, true, FA_COUNT(tensors));
    fold(&self.whole, 2, 3);
    fold(&self.whole, 3, 0.5);
    fa_error err;
    fa_team *team = fa_team_create(3, 64, &err);
    fa_aggregate_collapse(&self.whole, team);
    fa_aggregate_collapse(&self.whole, team);
    fa_team_free(team);

    const double *sums = fa_aggregate_sum(&self.whole, &self.schema->entries[2], 0);
    for (size_t i = 0; i < LONG; i++) {
        assert_true(sums[i] == 3 * value_of(2, i) + 0.5 * value_of(3, i));
    }
    assert_true(self.whole.tensors[2].totals.weight == 3.5 &&
                self.whole.tensors[2].totals.delta_weight == 0.5);
    assert_false(fa_aggregate_merge(&self.left, &self.whole, &err));
    assert_contains(err.message, "the round has closed");
    close_site(&self);
}

static void unlike_aggregates_are_refused(void **state)
{
    (void)state;
    site self = open_site(FA_F64, false, 2);
    site others[] = {open_site(FA_F64, false, 1), open_site(FA_F64, true, 2), open_site(FA_F32, false, 2),
                     open_site(FA_F64, false, 2)};
    const char *reasons[] = {"different models", "only one of them is reproducible", "'f64' is not summed",
                             "'i64' would have more updates"};
    fold(&self.whole, 2, 1);
    fold(&self.left, 2, 1);
    for (size_t i = 0; i < FA_COUNT(others); i++) {
        fa_error err;
        fold(&others[i].whole, 3, 1);
        others[i].whole.tensors[others[i].schema->count - 1].totals.count = FA_MAX_ROUND_CLIENTS;
        assert_false(fa_aggregate_merge(&self.left, &others[i].whole, &err));
        assert_contains(err.message, reasons[i]);
        assert_same_state(&self.whole, &self.left, 0);
        close_site(&others[i]);
    }
    close_site(&self);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_type_of_sum_merges),
        cmocka_unit_test(binned_sums_and_weights_merge_exactly),
        cmocka_unit_test(a_collapse_happens_in_place_and_once),
        cmocka_unit_test(unlike_aggregates_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
