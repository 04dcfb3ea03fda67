#include "tests/unit/server/site.h"

#include "core/scalar.h"
#include "kernels/totals.h"
#include "tests/unit/unit.h"

static const fa_tensor tensors[TENSORS] = {
    {"f64", FA_F64, .rank = 1, .shape = (const uint64_t[]){37}},
    {"i64", FA_I64, .rank = 1, .shape = (const uint64_t[]){5}},
    {"f32", FA_F32, .rank = 1, .shape = (const uint64_t[]){LONG}},
    {"i16", FA_I16, .rank = 1, .shape = (const uint64_t[]){9}},
};

const double whole_weights[CLIENTS] = {1, 2, 3, 40, 500, 7};

site open_site(fa_dtype accumulate, bool binned, size_t tensor_count)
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

void close_site(site *self)
{
    fa_aggregate_close(&self->whole);
    fa_aggregate_close(&self->left);
    fa_aggregate_close(&self->right);
    fa_schema_free(self->schema);
    fa_model_free(self->model);
    fa_factory_free(self->factory);
}

int value_of(size_t client, size_t element)
{
    return (int)((client * 7 + element) % 101) - 50;
}

/* Odd clients send deltas. The first two leave out the first tensor, and the last two the last. */
void fold(fa_aggregate *aggregate, size_t client, double weight)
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

void assert_same_state(const fa_aggregate *a, const fa_aggregate *b, size_t first_section)
{
    for (size_t i = first_section; i < fa_aggregate_section_count(a); i++) {
        fa_section ours = fa_aggregate_section(a, i);
        fa_section theirs = fa_aggregate_section(b, i);
        assert_int_equal(ours.size, theirs.size);
        assert_int_equal(memcmp(ours.data, theirs.data, ours.size), 0);
    }
}

void fold_apart(site *self, const double *weights, size_t split)
{
    fa_aggregate_reset(&self->whole);
    fa_aggregate_reset(&self->left);
    fa_aggregate_reset(&self->right);
    for (size_t client = 0; client < CLIENTS; client++) {
        fold(&self->whole, client, weights[client]);
        size_t other = CLIENTS - 1 - client;
        fold(other < split ? &self->left : &self->right, other, weights[other]);
    }
}
