#include "server/aggregate/optimizer/remainder.h"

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

/* For a value that the type holds exactly, which spares the cost of fa_element_store's rounding. */
FA_INLINE uint16_t bits_of(double value, fa_dtype model)
{
    float narrow = (float)(model == FA_F16 ? value * 0x1p-112 : value); /* as fa_f16_widen, backwards */
    uint32_t bits;
    memcpy(&bits, &narrow, sizeof bits);
    return (uint16_t)(model == FA_F16 ? (bits >> 16 & 0x8000) | (bits >> 13 & 0x7fff) : bits >> 16);
}

/* In this form the compiler needs no branch, which random signs would make slow. */
FA_INLINE double within(double value, double limit)
{
    double low = value < limit ? value : limit;
    return low > -limit ? low : -limit;
}

FA_INLINE double carry(const fa_mean_args *args, fa_dtype model, fa_dtype sum, float *remainders)
{
    double weight = args->totals->weight;
    double base_share = args->totals->delta_weight / weight;
    double limit = fa_dtype_max(model);
    uint16_t *values = args->model;
    double peak = 0;
    for (size_t i = 0; i < args->count; i++) {
        double mean = fa_element_load(sum, args->sum, i) / weight;
        if (base_share != 0) {
            mean += base_share * fa_element_load(model, values, i);
        }
        mean = within(mean, limit);
        /* A remainder from a much larger value would otherwise swamp this one. */
        double remainder = within(remainders[i], ulp_at(mean, model) / 2);
        double next = round_to(mean, model);
        if (next != (float)mean) { /* they are equal when clients agree, whatever the sum's own error */
            double exact = within(mean + remainder, limit);
            next = round_to(exact, model);
            remainder = exact - next;
        }
        remainders[i] = (float)remainder;
        values[i] = bits_of(next, model);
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

FA_INLINE void widen(fa_dtype model, const void *restrict values, size_t count, void *restrict wide)
{
    for (size_t i = 0; i < count; i++) {
        fa_element_store(FA_F32, wide, i, fa_element_load(model, values, i));
    }
}

void fa_widen_to_state(fa_dtype model, const void *values, size_t count, void *wide)
{
    if (model == FA_F16) {
        widen(FA_F16, values, count, wide);
    } else if (model == FA_BF16) {
        widen(FA_BF16, values, count, wide);
    } else {
        memcpy(wide, values, count * fa_dtype_size(model));
    }
}
