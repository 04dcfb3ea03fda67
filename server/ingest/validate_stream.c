#include "server/ingest/validate_stream.h"

#include <inttypes.h>

#include "core/checked.h"
#include "core/names.h"
#include "core/pager.h"
#include "core/scalar.h"
#include "kernels/totals.h"
#include "server/ingest/validate_sums.h"

#define LARGEST_I8 128.0
#define LARGEST_I4 8.0

/* Whole elements of one part, from number `first` among its keys or its values. */
typedef struct {
    fa_part *part;
    const void *data;
    uint64_t first;
    size_t count;
} stretch;

/* The largest value that can be sent at this weight. */
static double sum_limit(fa_dtype sum_dtype, double weight)
{
    return fa_largest_term(sum_dtype) / fmax(weight, 1);
}

static bool refuse_value(const stretch *at, double limit, fa_error *err)
{
    const fa_part *part = at->part;
    fa_dtype dtype = part->layout == FA_BLOCKS ? part->key_dtype : part->dtype;
    size_t i = 0;
    while (i + 1 < at->count && fabs(fa_scalar_load(dtype, at->data, i)) <= limit) {
        i++;
    }
    double value = fa_scalar_load(dtype, at->data, i);
    const char *name = part->entry->tensor->name;
    const char *place = part->layout == FA_DENSE ? "index" : part->layout == FA_BLOCKS ? "scale" : "value";
    if (!isfinite(value)) {
        return fa_fail(err, FA_NON_FINITE, "tensor '%s': expected finite values, got %s at %s %" PRIu64, name,
                       isnan(value) ? "NaN"
                       : value > 0  ? "inf"
                                    : "-inf",
                       place, at->first + i);
    }
    if (dtype == FA_BOOL) {
        return fa_fail(err, FA_OUT_OF_RANGE,
                       "tensor '%s': expected booleans of 0 or 1, got %g at index %" PRIu64, name, value,
                       at->first + i);
    }
    return fa_fail(err, FA_OUT_OF_RANGE,
                   "tensor '%s': expected magnitudes of at most %g, got %g at %s %" PRIu64
                   ", which could overflow the sum or the model's %s",
                   name, limit, value, place, at->first + i, fa_name_dtype(part->entry->tensor->dtype));
}

/* `reach` is the most that one of these numbers is multiplied by to give a value. */
static bool check_floats(const fa_validator *validator, const stretch *at, double reach, fa_error *err)
{
    fa_part *part = at->part;
    const fa_entry *entry = part->entry;
    double weight = validator->update->meta.weight;
    double model_max = fa_dtype_max(entry->tensor->dtype);
    double limit = fmin(sum_limit(entry->sum_dtype, weight), part->is_delta ? INFINITY : model_max) / reach;
    double peak = fa_peak_of(part->peak, at->data, at->count);
    if (peak > limit) {
        return refuse_value(at, limit, err);
    }
    if (!part->is_delta || !validator->base) {
        return true;
    }
    double base_peak = validator->base[entry - validator->update->schema->entries].peak;
    if (base_peak > sum_limit(FA_F64, weight)) {
        return fa_fail(err, FA_OUT_OF_RANGE,
                       "tensor '%s': a delta from values as large as %g could overflow the sum",
                       entry->tensor->name, base_peak);
    }
    part->near_overflow |= base_peak + peak * reach > model_max;
    return true;
}

static bool check_indices(fa_validator *validator, const stretch *at, fa_error *err)
{
    fa_part *part = at->part;
    uint64_t places = fa_part_places(part);
    int64_t last = at->first > 0 ? validator->last_index : -1;
    bool unsorted = false;
    for (size_t i = 0; i < at->count; i++) {
        int64_t index = fa_index_load(part->key_dtype, at->data, i);
        if ((uint64_t)index >= places) {
            return fa_fail(err, FA_BAD_INDEX,
                           "tensor '%s': expected indices from 0 to %" PRIu64 ", got %" PRId64
                           " at entry %" PRIu64,
                           part->entry->tensor->name, places - 1, index, at->first + i);
        }
        unsorted |= index <= last;
        last = index;
    }
    validator->last_index = last;
    part->unsorted |= unsorted;
    return true;
}

/* What a frozen element looks like when it is sent unchanged as this part. */
static double unchanged_value(const fa_part *part, uint64_t index)
{
    if (part->is_delta) {
        return 0;
    }
    const fa_tensor *model = part->entry->tensor;
    double converted;
    fa_scalar_store(part->dtype, &converted, 0, fa_scalar_load(model->dtype, model->values, index));
    return fa_scalar_load(part->dtype, &converted, 0);
}

static bool check_frozen(const stretch *at, fa_error *err)
{
    const fa_part *part = at->part;
    const fa_tensor *model = part->entry->tensor;
    size_t size = fa_dtype_size(model->dtype);
    const char *base = (const char *)model->values + at->first * size;
    bool comparable = part->dtype == model->dtype && !part->is_delta;
    if (comparable && fa_pager_equal(at->data, base, at->count * size)) {
        return true;
    }
    if (fa_dtype_is_opaque(model->dtype)) {
        return fa_fail(
            err, FA_FROZEN_TENSOR,
            "tensor '%s' is frozen, so leave it out or send it unchanged: its %s values differ from "
            "the model's",
            model->name, fa_name_dtype(model->dtype));
    }
    for (size_t i = 0; i < at->count; i++) {
        fa_pager_trim_at(i);
        double sent = fa_scalar_load(part->dtype, at->data, i);
        bool is_float = fa_dtype_is_float(part->dtype);
        double expected =
            is_float ? unchanged_value(part, at->first + i) : fa_scalar_load(model->dtype, base, i);
        bool same = is_float ? sent == expected || (isnan(sent) && isnan(expected))
                             : memcmp((const char *)at->data + i * size, base + i * size, size) == 0;
        if (!same) {
            return fa_fail(
                err, FA_FROZEN_TENSOR,
                "tensor '%s' is frozen, so leave it out or send it unchanged: expected %.9g at index "
                "%" PRIu64 ", got %.9g",
                model->name, expected, at->first + i, sent);
        }
    }
    return true;
}

static bool check_sums(fa_validator *validator, const stretch *at, fa_error *err)
{
    fa_part *part = at->part;
    fa_sent_sum sum = {part, &validator->keys};
    if (!validator->in_values) {
        memcpy((char *)&validator->keys + at->first * sizeof(uint64_t), at->data,
               at->count * sizeof(uint64_t));
        return at->first + at->count < FA_SUM_KEYS || fa_sum_check_keys(sum, validator->update, err);
    }
    double peak;
    if (!fa_sum_check_values(sum, at->data, at->first, at->count, &peak, err)) {
        return false;
    }
    const fa_totals *totals = &validator->keys.totals;
    if (validator->base && totals->delta_weight > 0) {
        double base_peak = validator->base[part->entry - validator->update->schema->entries].peak;
        part->near_overflow |= peak / totals->weight + base_peak > fa_dtype_max(part->entry->tensor->dtype);
    }
    return true;
}

static bool check_stretch(fa_validator *validator, const stretch *at, fa_error *err)
{
    const fa_part *part = at->part;
    if (part->layout == FA_SUM) {
        return check_sums(validator, at, err);
    }
    if (!validator->in_values) {
        return part->layout == FA_BLOCKS
                   ? check_floats(validator, at, part->dtype == FA_I4 ? LARGEST_I4 : LARGEST_I8, err)
                   : check_indices(validator, at, err);
    }
    if (part->entry->frozen) {
        return check_frozen(at, err);
    }
    if (part->dtype == FA_BOOL) {
        return fa_peak_of(part->peak, at->data, at->count) <= 1 || refuse_value(at, 1, err);
    }
    return !fa_dtype_is_float(part->dtype) || check_floats(validator, at, 1, err);
}

/* Moves on to the keys or values that the next byte belongs to, and returns how many of them are left. */
static uint64_t seek(fa_validator *validator)
{
    for (;;) {
        const fa_part *part = &validator->update->parts[validator->part];
        /* Any i4 is valid, so they are counted by the byte. */
        uint64_t values =
            part->dtype == FA_I4 ? fa_values_bytes(FA_I4, part->value_count) : part->value_count;
        uint64_t left = (validator->in_values ? values : part->key_count) - validator->done;
        if (left > 0) {
            return left;
        }
        validator->part += validator->in_values;
        validator->in_values = !validator->in_values;
        validator->done = 0;
    }
}

void fa_validator_init(fa_validator *validator, fa_staged_update *update, const fa_tensor_notes *base)
{
    *validator = (fa_validator){.update = update, .base = base};
}

bool fa_validator_base(const fa_validator *validator, const fa_entry **at_fault, fa_error *err)
{
    const fa_staged_update *update = validator->update;
    if (!validator->base || !update->schema->rules.takes_stale) {
        return true;
    }
    for (const fa_part *part = update->parts; part < update->parts + update->part_count; part++) {
        double peak = validator->base[part->entry - update->schema->entries].peak;
        if (fa_part_needs_base(part) && peak > sum_limit(part->entry->sum_dtype, update->meta.weight)) {
            *at_fault = part->entry;
            return fa_fail(err, FA_OUT_OF_RANGE,
                           "tensor '%s': an update from values as large as %g could overflow the sum",
                           part->entry->tensor->name, peak);
        }
    }
    return true;
}

bool fa_validator_feed(fa_validator *validator, const uint8_t *data, size_t size, fa_error *err)
{
    while (size > 0) {
        uint64_t left = seek(validator);
        stretch at = {
            .part = &validator->update->parts[validator->part], .data = data, .first = validator->done};
        size_t width = fa_dtype_size(validator->in_values ? at.part->dtype : at.part->key_dtype);
        size_t taken;
        if (validator->carried > 0 || size < width) {
            taken = fa_min(size, width - validator->carried);
            memcpy(validator->carry + validator->carried, data, taken);
            validator->carried = (validator->carried + taken) % width;
            at.data = validator->carry;
            at.count = validator->carried == 0;
        } else {
            at.count = fa_min(left, size / width);
            taken = at.count * width;
        }
        if (at.count > 0 && !at.part->entry->local && !check_stretch(validator, &at, err)) {
            return false;
        }
        validator->done += at.count;
        data += taken;
        size -= taken;
    }
    return true;
}
