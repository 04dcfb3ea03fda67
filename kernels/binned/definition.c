#include "kernels/binned/definition.h"

#include <math.h>

#include "core/scalar.h"

enum {
    BINS = 3,
    BIN_BITS = 32,
    COUNT_BITS = 57,
    FIRST_UNIT = -1013, /* the exponent of level 0's high unit */
    LEAST_UNIT = -1074,
    LARGEST_DRAWN = 988, /* leaves room for a sample's weights */
};

typedef struct {
    int64_t counts[BINS]; /* from the highest */
    int level;
    bool touched;
} bins;

static bins unpack(const fa_binned *sum)
{
    int64_t range = INT64_C(1) << COUNT_BITS;
    int64_t low = (int64_t)(sum->low % (uint64_t)range);
    return (bins){{(int64_t)sum->high, (int64_t)sum->middle, low < range / 2 ? low : low - range},
                  (int)(sum->low >> COUNT_BITS) % 64,
                  sum->low >> 63};
}

static fa_binned pack(const bins *sum)
{
    uint64_t tag = (uint64_t)sum->level + (sum->touched ? 64 : 0);
    return (fa_binned){(uint64_t)sum->counts[0], (uint64_t)sum->counts[1],
                       (uint64_t)sum->counts[2] % (UINT64_C(1) << COUNT_BITS) + (tag << COUNT_BITS)};
}

static int unit_of(const bins *sum, int bin)
{
    int unit = FIRST_UNIT + BIN_BITS * (sum->level - bin);
    return unit < LEAST_UNIT ? LEAST_UNIT : unit;
}

void fa_binned_define_add(fa_binned *packed, double term)
{
    bins sum = unpack(packed);
    sum.touched |= term != 0 || !signbit(term);
    for (int binade = term == 0 ? LEAST_UNIT : ilogb(term); binade >= unit_of(&sum, 0) + BIN_BITS - 1;) {
        sum = (bins){{0, sum.counts[0], sum.counts[1]}, sum.level + 1, sum.touched};
    }
    for (int bin = 0; bin < BINS; bin++) {
        double slice = rint(ldexp(term, -unit_of(&sum, bin)));
        sum.counts[bin] += (int64_t)slice;
        term -= ldexp(slice, unit_of(&sum, bin));
    }
    *packed = pack(&sum);
}

double fa_binned_define_value(const fa_binned *packed)
{
    bins sum = unpack(packed);
    double value = 0;
    for (int bin = 0; bin < BINS; bin++) {
        value += ldexp((double)sum.counts[bin], unit_of(&sum, bin));
    }
    return sum.touched ? value : -0.0;
}

/* Most are within a few bins of 1, so that they meet in one sum. */
static double draw_awkward(fa_sample *sample, fa_dtype dtype)
{
    double value = fa_sample_uniform(sample);
    uint64_t choice = fa_sample_random(sample);
    int binade = (int)(choice >> 8 & 0x7f) - 64;
    switch (choice % 8) {
    case 0:
        return copysign(0, value - 0.75);
    case 1:
        value = rint(value * 4);
        break;
    case 2:
        binade = (int)((choice >> 8) % (LARGEST_DRAWN - LEAST_UNIT)) + LEAST_UNIT;
        break;
    case 3:
        binade += LEAST_UNIT + 64;
        break;
    default:
        break;
    }
    return copysign(fmin(fabs(ldexp(value, binade)), fa_dtype_max(dtype)), value);
}

void fa_binned_draw(fa_sample *sample, fa_dtype dtype, void *element)
{
    bool awkward = sample->plan.awkward;
    if (dtype == FA_BINNED) {
        *(fa_binned *)element = (fa_binned){0};
        for (int k = 0; k < 2; k++) {
            fa_binned_define_add(element, awkward ? draw_awkward(sample, FA_F64) : fa_sample_uniform(sample));
        }
    } else if (awkward && fa_dtype_is_float(dtype)) {
        fa_scalar_store(dtype, element, 0, draw_awkward(sample, dtype));
    } else {
        fa_sample_draw(sample, dtype, element);
    }
}
