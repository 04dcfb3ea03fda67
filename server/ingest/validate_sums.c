#include "server/ingest/validate_sums.h"

#include <float.h>
#include <inttypes.h>

#include "core/names.h"
#include "kernels/binned/binned.h"
#include "kernels/exact.h"
#include "kernels/totals.h"

_Static_assert(sizeof(fa_sum_keys) == FA_SUM_KEYS * sizeof(uint64_t), "the wire form");

/* What the sums of one tensor can be, and any one term of them. */
typedef struct {
    double lowest, highest, term;
} bounds;

/* Over the relative error that docs/reference/numerics.md allows to a sum of so many terms. */
static double slack(uint64_t count, fa_dtype sum)
{
    return 8 * (double)(count + 2) * (sum == FA_F32 ? FLT_EPSILON : DBL_EPSILON);
}

/* Both differences are below 2^255 only if neither has wrapped. */
static bool is_between(fa_exact lowest, fa_exact value, fa_exact highest)
{
    return !fa_exact_is_negative(fa_exact_subtract(value, lowest)) &&
           !fa_exact_is_negative(fa_exact_subtract(highest, value));
}

/* ---- The totals */

static bool refuse_totals(fa_sent_sum sum, const char *expected, fa_error *err)
{
    const fa_totals *totals = &sum.keys->totals;
    return fa_fail(err, FA_BAD_WEIGHT,
                   "tensor '%s': expected %s, got totals with a count of %" PRIu64
                   ", a weight of %.17g and a delta weight of %.17g",
                   sum.part->entry->tensor->name, expected, totals->count, totals->weight,
                   totals->delta_weight);
}

static bool binned_weight_is(fa_binned binned, double weight, const fa_totals *totals)
{
    double error = slack(totals->count, FA_F64) * totals->weight;
    return fa_binned_is_possible(binned, totals->count, totals->weight + error) &&
           fa_binned_value(binned) >= 0 && fabs(fa_binned_value(binned) - weight) <= error;
}

static bool check_other_forms(fa_sent_sum sum, bool binned, fa_error *err)
{
    const fa_totals *totals = &sum.keys->totals;
    double error = slack(totals->count, FA_F64) * totals->weight;
    if (!is_between(fa_exact_of_weight(totals->weight - error), totals->exact_weight,
                    fa_exact_of_weight(totals->weight + error))) {
        return refuse_totals(sum, "an exact weight that agrees with the weight", err);
    }
    return !binned ||
           (binned_weight_is(sum.keys->weight, totals->weight, totals) &&
            binned_weight_is(sum.keys->delta_weight, totals->delta_weight, totals)) ||
           refuse_totals(sum, "binned weights that agree with the others, as --reproducible gives them", err);
}

bool fa_sum_check_keys(fa_sent_sum sum, const fa_staged_update *update, fa_error *err)
{
    const fa_update_meta *meta = &update->meta;
    const fa_entry *entry = sum.part->entry;
    const fa_totals *totals = &sum.keys->totals;
    double weight = totals->weight;
    if (totals->count == 0 || totals->count > meta->relayed) {
        return refuse_totals(sum, "a count from 1 to the partial sum's clients", err);
    }
    if (!(weight >= (double)totals->count * FA_MIN_WEIGHT &&
          weight <= (double)totals->count * FA_MAX_WEIGHT)) {
        return refuse_totals(sum, "a weight from 2^-32 to 2^53 for each client", err);
    }
    if (weight > meta->weight * (1 + slack(meta->relayed, FA_F64))) {
        return refuse_totals(sum, "a weight of at most the update's", err);
    }
    if (!(totals->delta_weight >= 0 && totals->delta_weight <= weight)) {
        return refuse_totals(sum, "a delta weight from 0 to the weight", err);
    }
    if (entry->purpose == FA_COUNTER && totals->delta_weight > 0) {
        return refuse_totals(sum, "no delta weight for integers or booleans", err);
    }
    if (sum.part->value_count < entry->elements && totals->delta_weight < weight) {
        return refuse_totals(sum, "sums, unless all of the weight is of deltas", err);
    }
    return check_other_forms(sum, update->schema->rules.binned, err);
}

/* ---- The sums */

static bounds bounds_of(fa_sent_sum sum)
{
    const fa_entry *entry = sum.part->entry;
    const fa_totals *totals = &sum.keys->totals;
    fa_dtype model = entry->tensor->dtype;
    double allowed = 1 + slack(totals->count, entry->sum_dtype);
    if (!fa_dtype_is_float(model)) {
        double weight = totals->weight * allowed;
        return (bounds){fa_lowest_integer(model) * weight, fa_highest_integer(model) * weight,
                        (fa_highest_integer(model) + 1) * weight};
    }
    /* A delta can cross the whole range of the model's type. */
    double in_range = fa_dtype_max(model) * (totals->weight + totals->delta_weight);
    double term = fa_largest_term(entry->sum_dtype);
    double largest = fmin(in_range, term * fmin((double)totals->count, totals->weight)) * allowed;
    largest = fmin(largest, fa_dtype_max(entry->sum_dtype));
    return (bounds){-largest, largest, fmin(largest, term * allowed)};
}

static double value_at(const fa_part *part, const void *values, size_t i)
{
    if (part->dtype != FA_BINNED) {
        return part->dtype == FA_F32 ? fa_element_load(FA_F32, values, i)
                                     : fa_element_load(FA_F64, values, i);
    }
    fa_binned binned;
    memcpy(&binned, fa_input_at(FA_BINNED, values, i), sizeof binned);
    return fa_binned_value(binned);
}

static bool refuse_value(fa_sent_sum sum, double value, uint64_t index, fa_error *err)
{
    const fa_tensor *model = sum.part->entry->tensor;
    if (!isfinite(value)) {
        return fa_fail(err, FA_NON_FINITE, "tensor '%s': expected finite sums, got %g at index %" PRIu64,
                       model->name, value, index);
    }
    return fa_fail(err, FA_OUT_OF_RANGE,
                   "tensor '%s': a sum of %g at index %" PRIu64
                   ", with a weight of %g, could overflow the round's sum or the model's %s",
                   model->name, value, index, sum.keys->totals.weight, fa_name_dtype(model->dtype));
}

static bool check_exact(fa_sent_sum sum, const void *values, uint64_t first, size_t count, fa_error *err)
{
    const fa_tensor *model = sum.part->entry->tensor;
    fa_exact weight = sum.keys->totals.exact_weight;
    bool is_signed = model->dtype == FA_I64;
    fa_exact lowest = fa_exact_negate(fa_exact_times(weight, is_signed ? UINT64_C(1) << 63 : 0));
    fa_exact highest = fa_exact_times(weight, is_signed ? INT64_MAX : UINT64_MAX);
    for (size_t i = 0; i < count; i++) {
        fa_exact value;
        memcpy(&value, fa_input_at(FA_EXACT, values, i), sizeof value);
        if (!is_between(lowest, value, highest)) {
            return fa_fail(err, FA_OUT_OF_RANGE,
                           "tensor '%s': the sum at index %" PRIu64 " gives a mean outside the model's %s",
                           model->name, first + i, fa_name_dtype(model->dtype));
        }
    }
    return true;
}

static bool check_bins(fa_sent_sum sum, const void *values, uint64_t first, size_t count, fa_error *err)
{
    double term = bounds_of(sum).term;
    for (size_t i = 0; i < count; i++) {
        fa_binned binned;
        memcpy(&binned, fa_input_at(FA_BINNED, values, i), sizeof binned);
        if (!fa_binned_is_possible(binned, sum.keys->totals.count, term)) {
            return fa_fail(err, FA_OUT_OF_RANGE,
                           "tensor '%s': the bins at index %" PRIu64 " are not what %" PRIu64
                           " updates of that weight could add up to",
                           sum.part->entry->tensor->name, first + i, sum.keys->totals.count);
        }
    }
    return true;
}

bool fa_sum_check_values(fa_sent_sum sum, const void *values, uint64_t first, size_t count, double *peak,
                         fa_error *err)
{
    const fa_part *part = sum.part;
    *peak = 0;
    if (part->dtype == FA_EXACT) {
        return check_exact(sum, values, first, count, err);
    }
    if (part->dtype == FA_BINNED && !check_bins(sum, values, first, count, err)) {
        return false;
    }
    bounds allowed = bounds_of(sum);
    if (part->peak) {
        *peak = fa_peak_of(part->peak, values, count);
        if (-*peak >= allowed.lowest && *peak <= allowed.highest) {
            return true;
        }
    }
    double largest = 0;
    for (size_t i = 0; i < count; i++) {
        double value = value_at(part, values, i);
        if (!(value >= allowed.lowest && value <= allowed.highest)) {
            return refuse_value(sum, value, first + i, err);
        }
        largest = fabs(value) > largest ? fabs(value) : largest;
    }
    *peak = largest;
    return true;
}

double fa_sum_mean(fa_sent_sum sum, const void *values, size_t i, double base)
{
    const fa_totals *totals = &sum.keys->totals;
    return value_at(sum.part, values, i) / totals->weight + totals->delta_weight / totals->weight * base;
}

double fa_sum_largest_mean(fa_sent_sum sum)
{
    const fa_entry *entry = sum.part->entry;
    return fa_dtype_max(entry->tensor->dtype) * (1 + slack(sum.keys->totals.count, entry->sum_dtype));
}
