#include "server/rules/remainder.h"

#include "kernels/element.h"

#define EXPONENT_BITS UINT64_C(0x7ff0000000000000)

/* The distance between the model type's values around `value`. */
FA_INLINE double ulp_at(double value, fa_dtype model)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    bits &= EXPONENT_BITS;
    double power;
    memcpy(&power, &bits, sizeof power);
    double least_normal = model == FA_F16 ? 0x1p-14 : 0x1p-126;
    return (power > least_normal ? power : least_normal) * (model == FA_F16 ? 0x1p-10 : 0x1p-7);
}

/* To the nearest value of the model's type, ties to even. The last bit of `shift` is worth one ulp. */
FA_INLINE double round_to(double value, fa_dtype model)
{
    double shift = 0x1.8p52 * ulp_at(value, model);
    return copysign((value + shift) - shift, value);
}

FA_INLINE double carry(const fa_mean_args *args, fa_dtype model, fa_dtype sum, float *remainders)
{
    double weight = args->totals->weight;
    double base_share = args->totals->delta_weight / weight;
    double limit = fa_dtype_max(model);
    double peak = 0;
    for (size_t i = 0; i < args->count; i++) {
        double before = fa_element_load(model, args->model, i);
        double mean = fa_element_load(sum, args->sum, i) / weight;
        mean = fa_clamp(base_share != 0 ? mean + base_share * before : mean, -limit, limit);
        /* A remainder from a much larger value would otherwise swamp this one. */
        double most = ulp_at(mean, model) / 2;
        double remainder = fa_clamp(remainders[i], -most, most);
        double next = round_to(mean, model);
        if (next != (float)mean) { /* they are equal when clients agree, whatever the sum's own error */
            double exact = fa_clamp(mean + remainder, -limit, limit);
            next = round_to(exact, model);
            remainder = exact - next;
        }
        remainders[i] = (float)remainder;
        fa_element_store(model, args->model, i, next);
        peak = fabs(next) > peak ? fabs(next) : peak;
    }
    return peak;
}

double fa_mean_with_remainder(const fa_mean_args *args, fa_dtype model, fa_dtype sum, float *remainders)
{
    if (model == FA_F16) {
        return sum == FA_F64 ? carry(args, FA_F16, FA_F64, remainders)
                             : carry(args, FA_F16, FA_F32, remainders);
    }
    return sum == FA_F64 ? carry(args, FA_BF16, FA_F64, remainders)
                         : carry(args, FA_BF16, FA_F32, remainders);
}
