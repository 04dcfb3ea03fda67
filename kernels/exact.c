#include "kernels/exact.h"

#include <math.h>

enum {
    DIVISION_STEPS = 4
};

fa_exact fa_exact_of_weight(double weight)
{
    /* Peels off the limbs from the top. Scaling by a power of two and dropping leading bits are both exact.
     */
    fa_exact exact;
    double rest = ldexp(weight, FA_EXACT_FRACTION_BITS - 64 * (FA_EXACT_LIMBS - 1));
    for (size_t i = FA_EXACT_LIMBS; i-- > 0;) {
        exact.limbs[i] = (uint64_t)rest;
        rest = (rest - (double)exact.limbs[i]) * 0x1p64;
    }
    return exact;
}

/* To within 2^-50 of its size. */
static double estimate(fa_exact a)
{
    double value = 0;
    for (size_t i = FA_EXACT_LIMBS; i-- > 0;) {
        value = value * 0x1p64 + (double)a.limbs[i];
    }
    return value;
}

static bool is_below(fa_exact a, fa_exact b)
{
    for (size_t i = FA_EXACT_LIMBS; i-- > 0;) {
        if (a.limbs[i] != b.limbs[i]) {
            return a.limbs[i] < b.limbs[i];
        }
    }
    return false;
}

/* Each step takes away a slight underestimate of what is left of the quotient, which settles 46 more of its
 * bits. So two steps leave at most one divisor in the remainder, and a third takes that. */
uint64_t fa_exact_divide(fa_exact dividend, fa_exact divisor)
{
    double scale = (1 - 0x1p-47) / estimate(divisor);
    uint64_t quotient = 0;
    fa_exact rest = dividend;
    for (int step = 0; step < DIVISION_STEPS && !is_below(rest, divisor); step++) {
        uint64_t part = (uint64_t)fmin(fmax(estimate(rest) * scale, 1), 0x1.fffffffffffffp63);
        rest = fa_exact_subtract(rest, fa_exact_times(divisor, part));
        quotient += part;
    }
    fa_exact twice = fa_exact_add(rest, rest);
    bool up = is_below(divisor, twice) || (!is_below(twice, divisor) && quotient % 2 == 1);
    return quotient + up;
}
