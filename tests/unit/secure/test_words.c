/* The number format, and the mask streams. The streams' reference encrypts each counter block by itself. */
#include <endian.h>
#include <math.h>
#include <openssl/evp.h>

#include "core/checked.h"
#include "secure/mask.h"
#include "secure/numbers.h"
#include "tests/unit/unit.h"

enum {
    MOST_WORDS = 4500
};

static uint64_t reference_word(const fa_secret *key, uint64_t stream, uint64_t index, size_t word_size)
{
    const uint64_t counter[] = {htobe64(stream), htobe64(index * word_size / 16)};
    uint8_t block[32];
    int size;
    EVP_CIPHER_CTX *aes = EVP_CIPHER_CTX_new();
    assert_int_equal(EVP_EncryptInit_ex(aes, EVP_aes_256_ecb(), NULL, key->bytes, NULL), 1);
    assert_int_equal(EVP_EncryptUpdate(aes, block, &size, (const uint8_t *)counter, sizeof counter), 1);
    EVP_CIPHER_CTX_free(aes);
    uint64_t word = 0;
    memcpy(&word, block + index * word_size % 16, word_size);
    return word;
}

static void masks_match_the_reference_from_any_word_of_a_stream(void **state)
{
    (void)state;
    const fa_mask masks[] = {{{{1, 2, 3}}, false}, {{{4, 5, 6}}, true}};
    static const struct {
        uint64_t stream, first;
        size_t count;
    } spans[] = {{0, 0, 1}, {1, 0, 0}, {1, 3, 6}, {7, 1, MOST_WORDS}, {1 << 18, (UINT64_C(1) << 34) - 3, 9}};
    fa_error err;
    fa_mask_cipher *cipher = fa_mask_cipher_create(masks, FA_COUNT(masks), &err);
    assert_non_null(cipher);
    for (size_t word_size = 4; word_size <= 8; word_size += 4) {
        for (size_t s = 0; s < FA_COUNT(spans); s++) {
            static uint64_t words[MOST_WORDS + 1];
            const uint64_t plain = UINT64_C(0x1111111111111111);
            uint64_t stream = spans[s].stream, first = spans[s].first;
            memset(words, 0x11, sizeof words);
            assert_true(fa_mask_cipher_apply(cipher, stream, first, word_size, words, spans[s].count, &err));
            for (size_t i = 0; i < spans[s].count; i++) {
                uint64_t expected = plain + reference_word(&masks[0].key, stream, first + i, word_size) -
                                    reference_word(&masks[1].key, stream, first + i, word_size);
                assert_memory_equal((char *)words + i * word_size, &expected, word_size);
            }
            assert_memory_equal((char *)words + spans[s].count * word_size, &plain, word_size);
        }
    }
    fa_mask_cipher_free(cipher);
}

static void each_kind_of_tensor_has_its_format(void **state)
{
    (void)state;
    static const struct {
        fa_secure_terms terms;
        fa_dtype dtype;
        bool statistic;
        double largest;
        fa_word_format expected;
    } cases[] = {
        {{8}, FA_F32, false, 0.5, {FA_U32, 0x1p30, 8}},
        {{8}, FA_BF16, false, 3, {FA_U32, 0x1p30, 24}},
        {{8}, FA_F64, false, 3, {FA_U64, 0x1p62, 24}},
        {{8}, FA_F16, true, 0, {FA_U64, 0x1p62, 0x1p27}},
        {{8}, FA_BOOL, false, 1, {FA_U64, 0x1p62, 0x1p27}},
        {{8}, FA_I64, false, 4, {FA_U64, 0x1p62, 0x1p29}},
        {{8}, FA_F64, false, 0x1p1022, {FA_U64, 0x1p62, 0x1p1000}},
        {{8, .clip_norm = 20}, FA_F32, false, 1, {FA_U32, 0x1p30, 8}},
        {{8, .clip_norm = 20, .is_private = true}, FA_F32, false, 1, {FA_U32, 0x1p30, 20}},
    };
    for (size_t i = 0; i < FA_COUNT(cases); i++) {
        fa_word_format format =
            fa_secure_format(&cases[i].terms, cases[i].dtype, cases[i].statistic, cases[i].largest);
        assert_int_equal(format.word, cases[i].expected.word);
        assert_true(format.scale == cases[i].expected.scale && format.range == cases[i].expected.range);
        assert_true(isfinite(fa_word_value(&format, 0x1p60)));
    }
    for (size_t at = 0; at < 11; at++) {
        float values[11] = {1, 2, -2, 1, 2, -2, 1, 2, -2, 1, 2};
        values[at] = -2.5F;
        assert_true(fa_largest_magnitude(FA_F32, values, FA_COUNT(values)) == 2.5);
    }
    assert_true(fa_largest_magnitude(FA_I8, (int8_t[]){5, -128, 127}, 3) == 128);
    assert_true(fa_largest_magnitude(FA_F16, (uint16_t[]){0x3c00, 0xc100}, 2) == 2.5);
}

static void words_round_to_even_or_toward_zero(void **state)
{
    (void)state;
    const double delta[] = {0.25, 0.75, 1.25, -0.25, -0.75, -1.4, 0.45, 0x1p29, -0x1p29};
    const int64_t expected[][FA_COUNT(delta)] = {{0, 2, 2, 0, -2, -3, 1, 1 << 30, -(1 << 30)},
                                                 {0, 1, 2, 0, -1, -2, 0, 1 << 30, -(1 << 30)}};
    for (int toward_zero = 0; toward_zero <= 1; toward_zero++) {
        int32_t narrow[FA_COUNT(delta)];
        int64_t wide[FA_COUNT(delta)];
        fa_secure_round(delta, FA_COUNT(delta), 2, toward_zero, FA_U32, narrow);
        fa_secure_round(delta, FA_COUNT(delta), 2, toward_zero, FA_U64, wide);
        for (size_t i = 0; i < FA_COUNT(delta); i++) {
            assert_int_equal(narrow[i], expected[toward_zero][i]);
            assert_int_equal(wide[i], expected[toward_zero][i]);
        }
    }
}

static void integers_are_subtracted_before_they_are_converted(void **state)
{
    (void)state;
    const int64_t after[] = {INT64_MAX, INT64_MIN, -1}, before[] = {INT64_MAX - 3, INT64_MAX, 1};
    double delta[3];
    fa_secure_delta(&(fa_tensor){.dtype = FA_I64, .values = after},
                    &(fa_tensor){.dtype = FA_I64, .values = before}, 0, 3, delta);
    assert_true(delta[0] == 3 && delta[1] == -0x1p64 && delta[2] == -2);
    fa_secure_delta(&(fa_tensor){.dtype = FA_U64, .values = after},
                    &(fa_tensor){.dtype = FA_U64, .values = before}, 1, 2, delta);
    assert_true(delta[0] == 1 && delta[1] == 0x1p64);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(masks_match_the_reference_from_any_word_of_a_stream),
        cmocka_unit_test(each_kind_of_tensor_has_its_format),
        cmocka_unit_test(words_round_to_even_or_toward_zero),
        cmocka_unit_test(integers_are_subtracted_before_they_are_converted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
