#include "clients/c/secure/delta.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "clients/c/secure/version.h"
#include "core/checked.h"
#include "core/names.h"
#include "core/pager.h"
#include "core/scalar.h"
#include "secure/transcript.h"

/* The length of the tile that begins at `first`. It also keeps paged tensors within the pager's window. */
static size_t tile_at(const fa_tensor *tensor, uint64_t first)
{
    fa_pager_trim_at(first);
    return fa_min(FA_DELTA_TILE, fa_tensor_elements(tensor) - first);
}

void fa_delta_set_read(const fa_delta_set *set, const fa_delta_tensor *tensor, uint64_t first, size_t count,
                       double *delta)
{
    if (!tensor->given) {
        memset(delta, 0, count * sizeof *delta);
        return;
    }
    fa_secure_delta(tensor->given, tensor->is_given_as_delta ? NULL : tensor->base, first, count, delta);
    if (set->clip_scale != 1 && fa_dtype_is_float(tensor->base->dtype)) {
        for (size_t i = 0; i < count; i++) {
            delta[i] *= set->clip_scale;
        }
    }
}

/* ---- Matching the update to the model */

static bool check_form(const fa_tensor *given, const fa_tensor *listed, fa_error *err)
{
    if (given->layout != FA_DENSE) {
        return fa_fail(
            err, FA_UNSUPPORTED,
            "tensor '%s' is %s, but secure aggregation masks every value, so it takes dense tensors",
            given->name, fa_name_layout(given->layout));
    }
    if (!fa_tensor_same_shape(given, listed)) {
        return fa_fail(err, FA_SHAPE_MISMATCH, "tensor '%s': expected shape %s, got %s", given->name,
                       fa_name_shape(listed->shape, listed->rank).text,
                       fa_name_shape(given->shape, given->rank).text);
    }
    return given->dtype == listed->dtype ||
           (fa_dtype_is_float(given->dtype) && fa_dtype_is_float(listed->dtype)) ||
           fa_fail(err, FA_TYPE_MISMATCH, "tensor '%s': expected %s, got %s", given->name,
                   fa_name_dtype(listed->dtype), fa_name_dtype(given->dtype));
}

/* `given` has a place for each of the run's names. A tied tensor goes under its first. */
static bool match(const fa_update *update, const fa_fetched *roles, const fa_tensor **given, fa_error *err)
{
    const fa_tensor *all = fa_model_tensors(roles->listed);
    for (size_t i = 0; i < update->tensor_count; i++) {
        const fa_tensor *tensor = &update->tensors[i];
        const fa_tensor *listed = fa_model_find(roles->listed, tensor->name);
        if (!listed) {
            return fa_fail(err, FA_UNKNOWN_TENSOR, "the model has no tensor '%s'", tensor->name);
        }
        const char *tied_to = roles->details[listed - all].tied_to;
        listed = tied_to ? fa_model_find(roles->listed, tied_to) : listed;
        if (given[listed - all]) {
            return fa_fail(err, FA_REPEATED_TENSOR,
                           "tensor '%s' is given twice, or under tied names with different values",
                           listed->name);
        }
        if (!check_form(tensor, listed, err)) {
            return false;
        }
        given[listed - all] = tensor;
    }
    return true;
}

/* A frozen tensor may hold infinities, so full values are compared, and not subtracted. */
static bool check_unchanged(const fa_delta_tensor *tensor, fa_error *err)
{
    const fa_tensor *given = tensor->given, *base = tensor->base;
    if (!tensor->is_given_as_delta && given->dtype == base->dtype &&
        (fa_tensor_elements(base) == 0 ||
         fa_pager_equal(given->values, base->values, fa_tensor_dense_bytes(base)))) {
        return true;
    }
    bool is_same = fa_dtype_is_float(base->dtype);
    for (uint64_t i = 0, elements = fa_tensor_elements(base); is_same && i < elements; i++) {
        fa_pager_trim_at(i);
        is_same = fa_scalar_load(given->dtype, given->values, i) ==
                  (tensor->is_given_as_delta ? 0 : fa_scalar_load(base->dtype, base->values, i));
    }
    return is_same || fa_fail(err, FA_FROZEN_TENSOR, "tensor '%s' is frozen, and the update would change it",
                              base->name);
}

static double largest_of(const fa_tensor *tensor)
{
    double largest = 0;
    for (uint64_t first = 0, elements = fa_tensor_elements(tensor); first < elements;
         first += FA_DELTA_TILE) {
        const char *values = (const char *)tensor->values + first * fa_dtype_size(tensor->dtype);
        largest = fmax(largest, fa_largest_magnitude(tensor->dtype, values, tile_at(tensor, first)));
    }
    return largest;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const fa_delta_tensor *)a)->base->name, ((const fa_delta_tensor *)b)->base->name);
}

static bool list_tensors(fa_delta_set *set, const fa_tensor *const *given, bool is_delta,
                         const fa_fetched *roles, const fa_model *base, const fa_secure_terms *terms,
                         fa_error *err)
{
    for (size_t i = 0; i < fa_model_count(roles->listed); i++) {
        const fa_tensor *listed = &fa_model_tensors(roles->listed)[i];
        fa_secure_role role = fa_version_role(roles, i);
        fa_delta_tensor tensor = {fa_model_find(base, listed->name), given[i],
                                  is_delta && fa_dtype_is_float(listed->dtype)};
        if (role == FA_SECURE_FROZEN && tensor.given && !check_unchanged(&tensor, err)) {
            return false;
        }
        if (role == FA_SECURE_PARAMETER || role == FA_SECURE_STATISTIC) {
            tensor.format =
                fa_secure_format(terms, listed->dtype, role == FA_SECURE_STATISTIC, largest_of(tensor.base));
            set->tensors[set->count++] = tensor;
        }
    }
    qsort(set->tensors, set->count, sizeof *set->tensors, compare_names);
    return true;
}

/* ---- Clipping, and the ranges */

static bool explain_excess(const fa_delta_tensor *tensor, uint64_t index, double change, fa_error *err)
{
    if (!isfinite(change)) {
        return fa_fail(err, FA_NON_FINITE, "tensor '%s': the change at index %" PRIu64 " is %g",
                       tensor->base->name, index, change);
    }
    return fa_fail(err, FA_OUT_OF_RANGE,
                   "tensor '%s' changes by %g at index %" PRIu64
                   ", beyond its range of %g; train with smaller "
                   "steps, or ask the operator for a larger --secure-range",
                   tensor->base->name, change, index, tensor->format.range);
}

/* Fails at the first value of the delta that is NaN or beyond `limit`. */
static bool check_within(const fa_delta_set *set, const fa_delta_tensor *tensor, double limit, fa_error *err)
{
    double delta[FA_DELTA_TILE];
    for (uint64_t first = 0, elements = fa_tensor_elements(tensor->base); first < elements;
         first += FA_DELTA_TILE) {
        size_t count = tile_at(tensor->base, first);
        fa_delta_set_read(set, tensor, first, count, delta);
        for (size_t i = 0; i < count; i++) {
            if (!(fabs(delta[i]) <= limit)) {
                return explain_excess(tensor, first + i, delta[i], err);
            }
        }
    }
    return true;
}

/* The sum of the squares of the float tensors' deltas, each of which is first multiplied by `factor`. */
static double sum_squares(const fa_delta_set *set, double factor)
{
    double delta[FA_DELTA_TILE], total = 0;
    for (const fa_delta_tensor *tensor = set->tensors; tensor < set->tensors + set->count; tensor++) {
        uint64_t elements = fa_dtype_is_float(tensor->base->dtype) ? fa_tensor_elements(tensor->base) : 0;
        for (uint64_t first = 0; first < elements; first += FA_DELTA_TILE) {
            size_t count = tile_at(tensor->base, first);
            fa_delta_set_read(set, tensor, first, count, delta);
            double sum = 0;
            for (size_t i = 0; i < count; i++) {
                sum += (delta[i] * factor) * (delta[i] * factor);
            }
            total += sum;
        }
    }
    return total;
}

/* A delta that is not finite stays as it is, for check_within to name. */
static void clip(fa_delta_set *set, double bound)
{
    double factor = 1, squares = sum_squares(set, factor);
    if (isinf(squares) || squares < 0x1p-900) { /* the squares overflowed, or may have underflowed */
        factor = isinf(squares) ? 0x1p-600 : 0x1p600;
        squares = sum_squares(set, factor);
    }
    double norm = sqrt(squares) / factor;
    if (isfinite(squares) && norm > bound) {
        /* Rounding must not leave a value above the bound, which may be its range as well. */
        set->clip_scale = bound / norm < DBL_MIN ? 0 : bound / norm * (1 - 2 * DBL_EPSILON);
    }
}

static bool check_booleans(const fa_tensor *tensor, fa_error *err)
{
    return tensor->dtype != FA_BOOL || largest_of(tensor) <= 1 ||
           fa_fail(err, FA_OUT_OF_RANGE, "tensor '%s' has a boolean that is not 0 or 1", tensor->name);
}

bool fa_delta_set_init(fa_delta_set *set, const fa_update *update, const fa_fetched *roles,
                       const fa_model *base, const fa_secure_terms *terms, fa_error *err)
{
    size_t names = fa_model_count(roles->listed);
    *set = (fa_delta_set){calloc(names + 1, sizeof *set->tensors), .clip_scale = 1};
    const fa_tensor **given = calloc(names + 1, sizeof *given);
    bool ok = ((set->tensors && given) || fa_fail_memory(err)) && match(update, roles, given, err) &&
              list_tensors(set, given, update->delta, roles, base, terms, err);
    free(given);
    if (ok && terms->clip_norm > 0) {
        clip(set, terms->clip_norm);
    }
    for (size_t k = 0; ok && k < set->count; k++) {
        const fa_delta_tensor *tensor = &set->tensors[k];
        ok = !tensor->given ||
             (check_booleans(tensor->given, err) && check_within(set, tensor, tensor->format.range, err));
    }
    return ok;
}

void fa_delta_set_clear(fa_delta_set *set)
{
    free(set->tensors);
    *set = (fa_delta_set){0};
}

bool fa_delta_set_entry(const fa_delta_set *set, fa_sha256 *entry, fa_error *err)
{
    fa_transcript transcript = fa_transcript_begin("record update");
    bool ok = true;
    for (size_t k = 0; ok && k < set->count; k++) {
        const fa_delta_tensor *tensor = &set->tensors[k];
        fa_sha256 values;
        ok = !tensor->given || fa_tensor_sha256(tensor->given, &values, err);
        if (ok && tensor->given) {
            const fa_field fields[] = {fa_field_text(tensor->base->name), fa_field_hash(&values)};
            fa_transcript_add_list(&transcript, fields, FA_COUNT(fields));
        }
    }
    return fa_transcript_end(&transcript, entry, err) && ok;
}
