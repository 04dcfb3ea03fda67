/* Shamir sharing, against libgfshare, which uses the same field. */
#include <libgfshare.h>

#include "core/checked.h"
#include "secure/shamir.h"
#include "tests/unit/unit.h"

static const struct {
    size_t threshold, count;
} SIZES[] = {{1, 3}, {3, 3}, {3, 4}, {11, 16}, {86, 128}, {128, 128}};

static uint32_t seed = 1;

static void fill(unsigned char *bytes, unsigned size)
{
    for (unsigned i = 0; i < size; i++) {
        seed = seed * 1664525 + 1013904223;
        bytes[i] = (unsigned char)(seed >> 24);
    }
}

/* `wanted` of the indices below `count`, at random. */
static fa_site_list choose(size_t wanted, size_t count)
{
    fa_site_list chosen = {0};
    for (size_t index = 0; index < count; index++) {
        uint8_t draw;
        fill(&draw, 1);
        if (draw % (count - index) < wanted - chosen.count) {
            chosen.indices[chosen.count++] = (uint8_t)index;
        }
    }
    assert_int_equal(chosen.count, wanted);
    return chosen;
}

static void list_points(const fa_site_list *holders, unsigned char *points)
{
    for (size_t k = 0; k < holders->count; k++) {
        points[k] = (unsigned char)(holders->indices[k] + 1);
    }
}

/* `shares` has one for every index. */
static fa_secret reference_combine(const fa_site_list *holders, fa_secret *shares)
{
    unsigned char points[FA_GROUP_MAX];
    list_points(holders, points);
    gfshare_ctx *context = gfshare_ctx_init_dec(points, (unsigned)holders->count, FA_SECRET_BYTES);
    for (size_t k = 0; k < holders->count; k++) {
        gfshare_ctx_dec_giveshare(context, (unsigned char)k, shares[holders->indices[k]].bytes);
    }
    fa_secret secret;
    gfshare_ctx_dec_extract(context, secret.bytes);
    gfshare_ctx_free(context);
    return secret;
}

static void the_reference_combines_a_threshold_of_our_shares_and_no_fewer(void **state)
{
    (void)state;
    for (size_t i = 0; i < FA_COUNT(SIZES); i++) {
        size_t threshold = SIZES[i].threshold, count = SIZES[i].count;
        fa_secret secret, shares[FA_GROUP_MAX];
        fa_error err;
        fill(secret.bytes, sizeof secret.bytes);
        assert_true(fa_shamir_split(&secret, threshold, count, shares, &err));
        fa_site_list holders = choose(threshold, count);
        fa_secret combined = reference_combine(&holders, shares);
        assert_memory_equal(&combined, &secret, sizeof secret);
        if (--holders.count > 0) {
            combined = reference_combine(&holders, shares);
            assert_memory_not_equal(&combined, &secret, sizeof secret);
        }
    }
}

static void we_combine_any_threshold_or_more_of_the_references_shares(void **state)
{
    (void)state;
    for (size_t i = 0; i < FA_COUNT(SIZES); i++) {
        for (size_t held = SIZES[i].threshold; held <= SIZES[i].count; held++) {
            fa_site_list holders = choose(held, SIZES[i].count);
            unsigned char points[FA_GROUP_MAX];
            list_points(&holders, points);
            gfshare_ctx *context = gfshare_ctx_init_enc(points, (unsigned)held,
                                                        (unsigned char)SIZES[i].threshold, FA_SECRET_BYTES);
            fa_secret secret, combined, shares[FA_GROUP_MAX];
            fill(secret.bytes, sizeof secret.bytes);
            gfshare_ctx_enc_setsecret(context, secret.bytes);
            for (size_t k = 0; k < held; k++) {
                gfshare_ctx_enc_getshare(context, (unsigned char)k, shares[k].bytes);
            }
            gfshare_ctx_free(context);
            fa_shamir_combine(&holders, shares, &combined);
            assert_memory_equal(&combined, &secret, sizeof secret);
        }
    }
}

static void each_byte_and_each_split_has_its_own_polynomial(void **state)
{
    (void)state;
    const fa_secret zeros = {0};
    fa_secret first[3], second[3];
    fa_error err;
    assert_true(fa_shamir_split(&zeros, 3, 3, first, &err) && fa_shamir_split(&zeros, 3, 3, second, &err));
    for (size_t k = 0; k < 3; k++) {
        assert_memory_not_equal(&first[k], &second[k], sizeof zeros);
        assert_memory_not_equal(first[k].bytes, first[k].bytes + 8, 24);
    }
}

int main(void)
{
    gfshare_fill_rand = fill;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_reference_combines_a_threshold_of_our_shares_and_no_fewer),
        cmocka_unit_test(we_combine_any_threshold_or_more_of_the_references_shares),
        cmocka_unit_test(each_byte_and_each_split_has_its_own_polynomial),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
