#include "secure/shamir.h"

#include <assert.h>
#include <string.h>

#include "secure/primitives.h"

enum {
    LOW_TERMS = 0x1d
}; /* of the modulus: x^4 + x^3 + x^2 + 1 */

/* Multiplies each of eight bytes by `factor`, with shifts and masks alone. */
static uint64_t multiply_bytes(uint64_t bytes, uint8_t factor)
{
    const uint64_t top_bits = UINT64_C(0x8080808080808080);
    uint64_t product = 0;
    for (unsigned bit = 0; bit < 8; bit++) {
        product ^= bytes & -(uint64_t)(factor >> bit & 1);
        uint64_t carries = bytes & top_bits;
        bytes = (bytes ^ carries) << 1 ^ (carries >> 7) * LOW_TERMS;
    }
    return product;
}

static uint8_t multiply(uint8_t a, uint8_t b)
{
    return (uint8_t)multiply_bytes(a, b);
}

/* a^254, since a^255 is 1. */
static uint8_t invert(uint8_t a)
{
    uint8_t inverse = 1;
    for (int step = 0; step < 7; step++) {
        a = multiply(a, a);
        inverse = multiply(inverse, a);
    }
    return inverse;
}

/* sum += term * factor */
static void add_multiple(fa_secret *sum, const fa_secret *term, uint8_t factor)
{
    for (size_t at = 0; at < sizeof sum->bytes; at += sizeof(uint64_t)) {
        uint64_t total, bytes;
        memcpy(&total, sum->bytes + at, sizeof total);
        memcpy(&bytes, term->bytes + at, sizeof bytes);
        total ^= multiply_bytes(bytes, factor);
        memcpy(sum->bytes + at, &total, sizeof total);
    }
}

static uint8_t point_of(size_t index)
{
    return (uint8_t)(index + 1);
}

bool fa_shamir_split(const fa_secret *secret, size_t threshold, size_t count, fa_secret *shares,
                     fa_error *err)
{
    assert(threshold >= 1 && threshold <= count && count <= FA_GROUP_MAX);
    fa_secret coefficients[FA_GROUP_MAX]; /* from degree 1 */
    bool ok = fa_secure_random(coefficients, (threshold - 1) * sizeof *coefficients, err);
    for (size_t index = 0; ok && index < count; index++) {
        shares[index] = *secret;
        uint8_t power = 1;
        for (size_t k = 0; k + 1 < threshold; k++) {
            power = multiply(power, point_of(index));
            add_multiple(&shares[index], &coefficients[k], power);
        }
    }
    fa_secure_erase(coefficients, sizeof coefficients);
    return ok;
}

/* Lagrange interpolation at zero. */
void fa_shamir_combine(const fa_site_list *holders, const fa_secret *shares, fa_secret *secret)
{
    *secret = (fa_secret){0};
    for (size_t k = 0; k < holders->count; k++) {
        uint8_t own = point_of(holders->indices[k]), numerator = 1, denominator = 1;
        for (size_t m = 0; m < holders->count; m++) {
            if (m != k) {
                uint8_t other = point_of(holders->indices[m]);
                numerator = multiply(numerator, other);
                denominator = multiply(denominator, own ^ other);
            }
        }
        add_multiple(secret, &shares[k], multiply(numerator, invert(denominator)));
    }
}
