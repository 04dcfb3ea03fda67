#include "clients/c/compress.h"
#include "clients/c/floats.h"
#include "core/names.h"
#include "core/scalar.h"

static bool check_term(const fa_tensor *values, const fa_tensor *term, const char *role, fa_error *err)
{
    if (!term) {
        return true;
    }
    if (!fa_floats_check(term, err)) {
        return fa_fail_within(err, "in the %s", role);
    }
    return fa_tensor_same_shape(values, term) ||
           fa_fail(err, FA_SHAPE_MISMATCH, "tensor '%s' has shape %s, but %s in the %s", values->name,
                   fa_name_shape(values->shape, values->rank).text,
                   fa_name_shape(term->shape, term->rank).text, role);
}

fa_tensor *fa_delta_make_in(fa_tensor_pool *pool, const fa_tensor *values, const fa_tensor *base,
                            const fa_tensor *residual, fa_error *err)
{
    if (!fa_floats_check(values, err) || !check_term(values, base, "base", err) ||
        !check_term(values, residual, "residual", err)) {
        return NULL;
    }
    fa_tensor description = {values->name, values->dtype == FA_F64 ? FA_F64 : FA_F32, FA_DENSE, values->rank,
                             values->shape};
    fa_tensor *delta = fa_tensor_allocate(pool, &description, err);
    uint64_t elements = fa_tensor_elements(values);
    for (uint64_t i = 0; delta && i < elements; i++) {
        fa_floats_trim(i, 1);
        double change = fa_float_load(values, i) - (base ? fa_float_load(base, i) : 0);
        fa_float_store(delta, i, change + (residual ? fa_float_load(residual, i) : 0));
    }
    return delta;
}

fa_tensor *fa_delta_make(const fa_tensor *values, const fa_tensor *base, const fa_tensor *residual,
                         fa_error *err)
{
    return fa_delta_make_in(NULL, values, base, residual, err);
}

static inline void deduct(fa_tensor *delta, uint64_t index, double amount)
{
    fa_float_store(delta, index, fa_float_load(delta, index) - amount);
}

static void deduct_indexed(fa_tensor *delta, const fa_tensor *sent)
{
    uint64_t row_width = sent->layout == FA_ROWS ? fa_tensor_elements(sent) / sent->shape[0] : 1;
    uint64_t previous = 0;
    for (uint64_t entry = 0; entry < sent->entries; entry++) {
        uint64_t index = (uint64_t)fa_index_load(sent->index_dtype, sent->keys, entry);
        for (uint64_t i = 0; i < row_width; i++) {
            uint64_t place = index * row_width + i;
            fa_floats_trim(place, place - previous);
            previous = place;
            deduct(delta, place, fa_float_load(sent, entry * row_width + i));
        }
    }
}

void fa_delta_deduct(fa_tensor *delta, const fa_tensor *sent)
{
    uint64_t elements = fa_tensor_elements(delta);
    if (sent->layout == FA_DENSE) {
        for (uint64_t i = 0; i < elements; i++) {
            fa_floats_trim(i, 1);
            deduct(delta, i, fa_float_load(sent, i));
        }
    } else if (sent->layout == FA_BLOCKS) {
        const float *scales = sent->keys;
        const int8_t *steps = sent->values;
        for (uint64_t i = 0; i < elements; i++) {
            fa_floats_trim(i, 1);
            deduct(delta, i,
                   (double)scales[i / sent->block] *
                       (sent->dtype == FA_I4 ? fa_i4_load(steps, i) : steps[i]));
        }
    } else if (sent->entries > 0) {
        deduct_indexed(delta, sent);
    }
}
