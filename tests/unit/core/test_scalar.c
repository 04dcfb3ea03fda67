/* The 16-bit floats are few enough to try them all, against the formula that defines them. */
#include <float.h>

#include "core/checked.h"
#include "core/scalar.h"
#include "tests/unit/unit.h"

enum {
    SIGN = 0x8000
};

typedef struct {
    int fraction_bits, bias;
    uint16_t infinity;
    float (*widen)(uint16_t bits);
    uint16_t (*round)(double value);
} format;

static const format formats[] = {
    {10, 15, 0x7c00, fa_f16_widen, fa_f16_round},
    {7, 127, 0x7f80, fa_bf16_widen, fa_bf16_round},
};

/* For the bits of infinity, this gives the power of two that would come next. */
static double value_of(const format *type, unsigned bits)
{
    unsigned one = 1U << type->fraction_bits;
    int exponent = (int)(bits / one);
    unsigned significand = bits % one + (exponent > 0 ? one : 0);
    return ldexp(significand, (exponent > 0 ? exponent : 1) - type->bias - type->fraction_bits);
}

static void every_finite_value_widens_exactly_and_rounds_back(void **state)
{
    (void)state;
    for (const format *type = formats; type < formats + FA_COUNT(formats); type++) {
        for (uint16_t bits = 0; bits < type->infinity; bits++) {
            double value = value_of(type, bits);
            assert_true(type->widen(bits) == value);
            assert_true(type->widen(SIGN | bits) == -value);
            assert_int_equal(type->round(value), bits);
            assert_int_equal(type->round(-value), SIGN | bits);
        }
    }
}

/* One step of f64 from a tie is lost by any rounding that goes through f32. */
static void every_tie_goes_to_even_and_its_neighbours_to_nearest(void **state)
{
    (void)state;
    for (const format *type = formats; type < formats + FA_COUNT(formats); type++) {
        for (unsigned bits = 0; bits < type->infinity; bits++) {
            double tie = (value_of(type, bits) + value_of(type, bits + 1)) / 2;
            assert_int_equal(type->round(tie), bits + bits % 2);
            assert_int_equal(type->round(nextafter(tie, 0)), bits);
            assert_int_equal(type->round(nextafter(tie, INFINITY)), bits + 1);
        }
    }
}

static void values_beyond_the_range_keep_their_kind(void **state)
{
    (void)state;
    for (const format *type = formats; type < formats + FA_COUNT(formats); type++) {
        assert_int_equal(type->round(DBL_MAX), type->infinity);
        assert_int_equal(type->round(-INFINITY), SIGN | type->infinity);
        assert_int_equal(type->round(-DBL_TRUE_MIN), SIGN);
        assert_true(type->widen(SIGN | type->infinity) == -INFINITY);
        assert_true(isnan(type->widen(type->infinity + 1)));
        assert_true(isnan(type->widen(type->round(NAN))));
    }
}

static void integers_load_with_their_sign_at_any_alignment(void **state)
{
    (void)state;
    static const struct {
        fa_dtype dtype;
        double all_ones;
    } cases[] = {{FA_I64, -1},     {FA_I32, -1},         {FA_I16, -1},    {FA_I8, -1},
                 {FA_U64, 0x1p64}, {FA_U32, 4294967295}, {FA_U16, 65535}, {FA_U8, 255}};
    for (size_t i = 0; i < FA_COUNT(cases); i++) {
        _Alignas(8) uint8_t bytes[32] = {0};
        size_t size = fa_dtype_size(cases[i].dtype);
        memset(bytes + 1 + size, 0xff, size);
        assert_true(fa_scalar_load(cases[i].dtype, bytes + 1, 0) == 0);
        assert_true(fa_scalar_load(cases[i].dtype, bytes + 1, 1) == cases[i].all_ones);
        if (cases[i].dtype == FA_I64 || cases[i].dtype == FA_I32) {
            assert_int_equal(fa_index_load(cases[i].dtype, bytes + 1, 1), -1);
        }
    }
}

static void a_store_rounds_and_touches_one_element(void **state)
{
    (void)state;
    static const struct {
        fa_dtype dtype;
        double tenth;
    } cases[] = {{FA_F64, 0.1}, {FA_F32, 0x1.99999ap-4}, {FA_F16, 0x1.998p-4}, {FA_BF16, 0x1.9ap-4}};
    for (size_t i = 0; i < FA_COUNT(cases); i++) {
        _Alignas(8) uint8_t bytes[32] = {0};
        fa_scalar_store(cases[i].dtype, bytes + 1, 1, 0.1);
        for (uint64_t index = 0; index < 3; index++) {
            assert_true(fa_scalar_load(cases[i].dtype, bytes + 1, index) ==
                        (index == 1 ? cases[i].tenth : 0));
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_finite_value_widens_exactly_and_rounds_back),
        cmocka_unit_test(every_tie_goes_to_even_and_its_neighbours_to_nearest),
        cmocka_unit_test(values_beyond_the_range_keep_their_kind),
        cmocka_unit_test(integers_load_with_their_sign_at_any_alignment),
        cmocka_unit_test(a_store_rounds_and_touches_one_element),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
