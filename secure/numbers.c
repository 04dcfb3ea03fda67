#include "secure/numbers.h"

#include "core/scalar.h"

#define NARROW_SCALE 0x1p30
#define WIDE_SCALE 0x1p62
#define COUNTER_HEADROOM 0x1p24 /* statistics and counters can grow far beyond their values in one round */
#define MAX_RANGE 0x1p1000

enum {
    LANES = 4
};

typedef int32_t bits_vector __attribute__((vector_size(LANES * sizeof(int32_t))));
typedef float f32_vector __attribute__((vector_size(LANES * sizeof(float))));
typedef double f64_vector __attribute__((vector_size(LANES * sizeof(double))));

fa_dtype fa_secure_word(fa_dtype dtype, bool statistic)
{
    return statistic || dtype == FA_F64 || !fa_dtype_is_float(dtype) ? FA_U64 : FA_U32;
}

/* fa_scalar_load, with no call for the usual types. */
static inline double load(fa_dtype dtype, const void *values, uint64_t index)
{
    if (dtype == FA_F32) {
        float value;
        memcpy(&value, (const char *)values + index * sizeof value, sizeof value);
        return value;
    }
    if (dtype == FA_F16 || dtype == FA_BF16) {
        uint16_t bits;
        memcpy(&bits, (const char *)values + index * sizeof bits, sizeof bits);
        return dtype == FA_F16 ? fa_f16_widen(bits) : fa_bf16_widen(bits);
    }
    return fa_scalar_load(dtype, values, index);
}

/* Of whole vectors. Without their signs, floats have the order of their bits. */
static double largest_f32(const void *values, uint64_t vectors)
{
    bits_vector largest = {0};
    for (uint64_t i = 0; i < vectors; i++) {
        bits_vector magnitude;
        memcpy(&magnitude, (const char *)values + i * sizeof magnitude, sizeof magnitude);
        magnitude &= INT32_MAX;
        bits_vector is_larger = magnitude > largest;
        largest = (magnitude & is_larger) | (largest & ~is_larger);
    }
    double result = 0;
    for (size_t lane = 0; lane < LANES; lane++) {
        result = fmax(result, fa_f32_from_bits((uint32_t)largest[lane]));
    }
    return result;
}

double fa_largest_magnitude(fa_dtype dtype, const void *values, uint64_t count)
{
    uint64_t vectors = dtype == FA_F32 ? count / LANES : 0;
    double largest = largest_f32(values, vectors);
    for (uint64_t i = vectors * LANES; i < count; i++) {
        double magnitude = fabs(load(dtype, values, i));
        largest = magnitude > largest ? magnitude : largest;
    }
    return largest;
}

fa_word_format fa_secure_format(const fa_secure_terms *terms, fa_dtype dtype, bool statistic, double largest)
{
    double range = terms->range * fmax(1, largest);
    if (statistic || !fa_dtype_is_float(dtype)) {
        range *= COUNTER_HEADROOM;
    }
    if (terms->is_private) {
        range = fmax(range, terms->clip_norm);
    }
    fa_dtype word = fa_secure_word(dtype, statistic);
    return (fa_word_format){word, word == FA_U32 ? NARROW_SCALE : WIDE_SCALE, fmin(range, MAX_RANGE)};
}

/* Maps a 64-bit integer to an unsigned one, and keeps order and differences. */
static uint64_t load_ordered(const fa_tensor *tensor, uint64_t index)
{
    uint64_t bits;
    memcpy(&bits, (const char *)tensor->values + index * sizeof bits, sizeof bits);
    return tensor->dtype == FA_I64 ? bits ^ UINT64_C(1) << 63 : bits;
}

/* Does the whole vectors, and returns how many values that is. */
static size_t subtract_f32(const char *after, const char *before, size_t count, double *delta)
{
    size_t done = 0;
    for (; done + LANES <= count; done += LANES) {
        f32_vector a, b;
        memcpy(&a, after + done * sizeof(float), sizeof a);
        memcpy(&b, before + done * sizeof(float), sizeof b);
        f64_vector difference =
            __builtin_convertvector(a, f64_vector) - __builtin_convertvector(b, f64_vector);
        memcpy(delta + done, &difference, sizeof difference);
    }
    return done;
}

void fa_secure_delta(const fa_tensor *values, const fa_tensor *base, uint64_t first, size_t count,
                     double *delta)
{
    const fa_dtype dtype = values->dtype;
    const void *trained = values->values;
    if (!base) {
        for (size_t i = 0; i < count; i++) {
            delta[i] = load(dtype, trained, first + i);
        }
    } else if (dtype == FA_I64 || dtype == FA_U64) {
        for (size_t i = 0; i < count; i++) {
            uint64_t after = load_ordered(values, first + i), before = load_ordered(base, first + i);
            delta[i] = after >= before ? (double)(after - before) : -(double)(before - after);
        }
    } else {
        size_t i = 0;
        if (dtype == FA_F32 && base->dtype == FA_F32) {
            uint64_t skipped = first * sizeof(float);
            i = subtract_f32((const char *)trained + skipped, (const char *)base->values + skipped, count,
                             delta);
        }
        for (; i < count; i++) {
            delta[i] = load(dtype, trained, first + i) - load(base->dtype, base->values, first + i);
        }
    }
}

/* Adding 1.5 * 2^52 rounds to an integer, with ties to even, and leaves that in the low bits. */
static uint32_t round_narrow(double value)
{
    double shifted = value + 0x1.8p52;
    uint64_t bits;
    memcpy(&bits, &shifted, sizeof bits);
    return (uint32_t)bits;
}

void fa_secure_round(const double *delta, size_t count, double factor, bool toward_zero, fa_dtype word,
                     void *words)
{
    uint32_t *narrow = words;
    uint64_t *wide = words;
    if (word == FA_U64) {
        for (size_t i = 0; i < count; i++) {
            double scaled = delta[i] * factor;
            wide[i] = (uint64_t)(int64_t)(toward_zero ? scaled : rint(scaled));
        }
    } else if (toward_zero) {
        for (size_t i = 0; i < count; i++) {
            narrow[i] = (uint32_t)(int32_t)(delta[i] * factor);
        }
    } else {
        for (size_t i = 0; i < count; i++) {
            narrow[i] = round_narrow(delta[i] * factor);
        }
    }
}
