/* A group of pinned sites in memory. The test plays the daemon, honestly or with one rule broken. */
#include <math.h>

#include "core/checked.h"
#include "secure/shamir.h"
#include "secure/site.h"
#include "tests/unit/unit.h"

enum {
    SITES = 7,
    THRESHOLD = 5
};

static const char *const NAMES[SITES] = {"a", "b", "c", "d", "e", "f", "g"};
static const fa_site_list EVERYONE = {{0, 1, 2, 3, 4, 5, 6}, SITES};
static const fa_secure_terms TERMS = {.range = 8, .max_weight = 1000};
static const fa_sha256 CONTEXT = {{42}};

static struct {
    fa_signer *signers[SITES];
    fa_site_limits limits;
    fa_site *sites[SITES];
    fa_advert adverts[SITES];
    fa_sealed_list sealed[SITES];
    fa_site_masks masks[SITES];
    fa_signature_list confirmations;
    fa_revealed_shares revealed[SITES];
} group;
static fa_error err;

#define assert_stops(call, expected, words)                                                                  \
    do {                                                                                                     \
        assert_false(call);                                                                                  \
        assert_contains(err.message, words);                                                                 \
        assert_int_equal(err.code, expected);                                                                \
    } while (0)

static const fa_signing_key *find_peer(const void *peers, const char *name)
{
    (void)peers;
    for (size_t i = 0; i < SITES; i++) {
        if (strcmp(name, NAMES[i]) == 0) {
            return fa_signer_public(group.signers[i]);
        }
    }
    return NULL;
}

static void create_site(size_t i, const fa_sha256 *context, double weight)
{
    fa_site_free(group.sites[i]);
    group.sites[i] = fa_site_create(
        &(fa_site_setup){NAMES[i], group.signers[i], &group.limits, *context, TERMS, weight}, &err);
    assert_non_null(group.sites[i]);
    group.adverts[i] = *fa_site_advert(group.sites[i]);
}

static void advertise(void)
{
    group.limits = (fa_site_limits){3, find_peer, NULL, 8, 0.9};
    for (size_t i = 0; i < SITES; i++) {
        create_site(i, &CONTEXT, (double)(i + 1));
    }
}

static bool share_as(size_t i, size_t count)
{
    return fa_site_share(group.sites[i], group.adverts, count, &group.sealed[i], &err);
}

static void share(void)
{
    for (size_t i = 0; i < SITES; i++) {
        assert_true(share_as(i, SITES));
    }
}

/* Gives site i the shares that the other sharers have sealed for it. */
static bool mask_as(size_t i, const fa_site_list *sharers)
{
    fa_sealed_list incoming = {0};
    for (size_t k = 0; k < sharers->count; k++) {
        uint8_t sender = sharers->indices[k];
        if (sender != i) {
            incoming.items[incoming.sites.count] = group.sealed[sender].items[i - (i > sender)];
            incoming.sites.indices[incoming.sites.count++] = sender;
        }
    }
    return fa_site_mask(group.sites[i], &incoming, &group.masks[i], &err);
}

static void reach_confirm(const fa_site_list *sharers)
{
    advertise();
    share();
    for (size_t k = 0; k < sharers->count; k++) {
        assert_true(mask_as(sharers->indices[k], sharers));
    }
}

static bool confirm_as(size_t k, const fa_site_list *survivors)
{
    return fa_site_confirm(group.sites[survivors->indices[k]], survivors, &group.confirmations.items[k],
                           &err);
}

static void confirm(const fa_site_list *survivors)
{
    group.confirmations.sites = *survivors;
    for (size_t k = 0; k < survivors->count; k++) {
        assert_true(confirm_as(k, survivors));
    }
}

static bool unmask_as(size_t i)
{
    return fa_site_unmask(group.sites[i], &group.confirmations, &group.revealed[i], &err);
}

static uint64_t mask_sum(const fa_mask *masks, size_t count)
{
    uint64_t word = 0;
    fa_mask_cipher *cipher = fa_mask_cipher_create(masks, count, &err);
    assert_true(cipher && fa_mask_cipher_apply(cipher, FA_CHECK_STREAM, 0, sizeof word, &word, 1, &err));
    fa_mask_cipher_free(cipher);
    return word;
}

/* Combines item k of one kind of share from each survivor. */
static fa_secret recover(const fa_site_list *survivors, bool is_seed, size_t k)
{
    fa_secret shares[SITES], secret;
    for (size_t m = 0; m < survivors->count; m++) {
        const fa_revealed_shares *revealed = &group.revealed[survivors->indices[m]];
        shares[m] = (is_seed ? revealed->seeds : revealed->mask_keys).items[k];
    }
    fa_shamir_combine(survivors, shares, &secret);
    return secret;
}

static void the_revealed_shares_remove_exactly_the_masks_that_remain(void **state)
{
    (void)state;
    const fa_site_list sharers = {{0, 2, 3, 4, 5, 6}, 6}, survivors = {{0, 2, 4, 5, 6}, 5};
    const size_t dropout = 3;
    reach_confirm(&sharers);
    confirm(&survivors);
    uint64_t sum = 0;
    for (size_t k = 0; k < survivors.count; k++) {
        size_t i = survivors.indices[k];
        assert_true(unmask_as(i));
        assert_true(group.masks[i].total_weight == 26);
        assert_int_equal(group.revealed[i].seeds.sites.count, survivors.count);
        assert_memory_equal(group.revealed[i].seeds.sites.indices, survivors.indices, survivors.count);
        assert_int_equal(group.revealed[i].mask_keys.sites.count, 1);
        assert_int_equal(group.revealed[i].mask_keys.sites.indices[0], dropout);
        sum += mask_sum(group.masks[i].masks, group.masks[i].count);
    }
    fa_sha256 adverts_hash, sharers_hash;
    assert_true(fa_hash_adverts(&CONTEXT, group.adverts, SITES, &adverts_hash, &err) &&
                fa_hash_sharers(&adverts_hash, &sharers, &sharers_hash, &err));
    fa_secret mask_key = recover(&survivors, false, 0);
    assert_true(fa_advert_check_mask_key(&group.adverts[dropout], &mask_key, &err));
    assert_stops(fa_advert_check_mask_key(&group.adverts[0], &mask_key, &err), FA_MALFORMED, "do not match");
    for (size_t k = 0; k < survivors.count; k++) {
        const fa_advert *advert = &group.adverts[survivors.indices[k]];
        fa_secret seed = recover(&survivors, true, k);
        fa_mask self, pair;
        assert_int_not_equal(sum, 0);
        assert_true(fa_advert_check_seed(advert, &CONTEXT, &seed, &err) &&
                    fa_self_mask(&seed, &CONTEXT, &self, &err) &&
                    fa_pair_mask(&mask_key, dropout, &advert->mask_key, survivors.indices[k], &sharers_hash,
                                 &pair, &err));
        assert_stops(fa_advert_check_seed(advert, &CONTEXT, &mask_key, &err), FA_MALFORMED, "do not match");
        sum += mask_sum(&pair, 1) - mask_sum(&self, 1);
    }
    assert_int_equal(sum, 0);
}

static void terms_are_within_a_pinned_sites_range(void **state)
{
    (void)state;
    const fa_site_limits pinned = {3, find_peer, NULL, 8, 0.9}, unpinned = {3};
    assert_true(fa_site_check_terms(&(fa_secure_terms){8, .clip_norm = 9}, &pinned, &err));
    assert_true(fa_site_check_terms(&(fa_secure_terms){1e9}, &unpinned, &err));
    assert_stops(fa_site_check_terms(&(fa_secure_terms){9}, &pinned, &err), FA_UNSAFE, "--secure-range");
    assert_stops(fa_site_check_terms(&(fa_secure_terms){8, 9, .is_private = true}, &pinned, &err), FA_UNSAFE,
                 "--clip-norm");
    const fa_secure_terms senseless[] = {{0}, {NAN}, {INFINITY}, {1e-320}, {8, -1}, {8, 0, NAN}};
    for (size_t i = 0; i < FA_COUNT(senseless); i++) {
        assert_stops(fa_site_check_terms(&senseless[i], &unpinned, &err), FA_MALFORMED, "no sense");
    }
}

/* Site 0 gets the adverts as they now are, but with the last one validly signed by that site. */
static void assert_last_advert_stops(size_t signer, fa_code code, const char *words)
{
    assert_true(fa_advert_sign(&group.adverts[SITES - 1], &CONTEXT, group.signers[signer], &err));
    assert_stops(share_as(0, SITES), code, words);
    advertise();
}

static void a_site_shares_only_if_every_advert_keeps_the_rules(void **state)
{
    (void)state;
    fa_advert *last = &group.adverts[SITES - 1];
    advertise();
    assert_last_advert_stops(1, FA_UNSAFE, "a key other than the one in the peers");
    group.limits.find_peer = NULL;
    assert_last_advert_stops(1, FA_MALFORMED, "'b' and 'g' have a key in common");
    last->name = "z";
    assert_last_advert_stops(6, FA_UNSAFE, "'z', which is not among this site's peers");
    last->name = "f";
    assert_last_advert_stops(5, FA_MALFORMED, "ascending");
    last->name = "";
    assert_last_advert_stops(6, FA_MALFORMED, "a name of 0 bytes");
    last->share_key = group.adverts[0].mask_key;
    assert_last_advert_stops(6, FA_MALFORMED, "a key in common");
    last->share_key = last->mask_key;
    assert_last_advert_stops(6, FA_MALFORMED, "are the same");
    last->mask_key = (fa_x25519_public){{1}};
    assert_last_advert_stops(6, FA_MALFORMED, "secret of zeros");
    const double weights[] = {0, -1, NAN, 1001};
    for (size_t i = 0; i < FA_COUNT(weights); i++) {
        last->weight = weights[i];
        assert_last_advert_stops(6, FA_MALFORMED, "the weight is");
    }
    group.adverts[0].weight++;
    assert_last_advert_stops(6, FA_MALFORMED, "not the one that it sent");
    group.limits.min_group = THRESHOLD + 1;
    assert_last_advert_stops(6, FA_UNSAFE, "too small");

    last->mask_key.bytes[0] ^= 1;
    assert_stops(share_as(0, SITES), FA_MALFORMED, "signature is not valid");
    create_site(SITES - 1, &(fa_sha256){{43}}, 1);
    assert_stops(share_as(1, SITES), FA_MALFORMED, "another model, config or attempt");
    assert_stops(share_as(5, 5), FA_MALFORMED, "missing");
    assert_stops(share_as(2, 2), FA_MALFORMED, "2 adverts");
}

static void a_site_masks_only_with_enough_good_shares(void **state)
{
    (void)state;
    advertise();
    share();
    assert_stops(mask_as(0, &(fa_site_list){{0, 1, 2, 3}, 4}), FA_MALFORMED, "the threshold needs 4");
    assert_stops(mask_as(1, &(fa_site_list){{0, 2, 3, 3, 4}, 5}), FA_MALFORMED, "ascending");
    assert_stops(fa_site_mask(group.sites[2], &(fa_sealed_list){{{0, 1, 2, 3}, 4}}, group.masks, &err),
                 FA_MALFORMED, "index 2");
    assert_stops(fa_site_mask(group.sites[3], &(fa_sealed_list){{{0, 1, 2, 7}, 4}}, group.masks, &err),
                 FA_MALFORMED, "index 7");
    group.sealed[0].items[3] = group.sealed[4].items[0]; /* site 4's own share, sent back */
    assert_stops(mask_as(4, &EVERYONE), FA_CORRUPT, "the share from 'a'");
    assert_stops(mask_as(4, &(fa_site_list){{1, 2, 3, 4, 5}, 5}), FA_MALFORMED, "out of order");

    advertise();
    create_site(6, &CONTEXT, 1000);
    share();
    assert_stops(mask_as(0, &EVERYONE), FA_UNSAFE, "'g' has 0.9794 of the group's weight");
}

static void a_site_that_is_shown_other_adverts_cannot_open_its_shares(void **state)
{
    (void)state;
    advertise();
    for (size_t i = 0; i < SITES; i++) {
        assert_true(share_as(i, i == 0 ? SITES - 1 : SITES));
    }
    assert_stops(mask_as(0, &(fa_site_list){{0, 1, 2, 3, 4, 5}, 6}), FA_CORRUPT, "shown other adverts");
}

static void a_site_that_is_shown_other_sharers_has_other_masks_and_reveals_nothing(void **state)
{
    (void)state;
    const fa_site_list fewer = {{0, 1, 2, 3, 4, 5}, 6};
    advertise();
    share();
    for (size_t i = 0; i < SITES; i++) {
        assert_true(mask_as(i, i == 0 ? &fewer : &EVERYONE));
    }
    assert_memory_equal(&group.masks[1].masks[2].key, &group.masks[2].masks[1].key, sizeof(fa_secret));
    assert_memory_not_equal(&group.masks[0].masks[1].key, &group.masks[1].masks[0].key, sizeof(fa_secret));
    confirm(&fewer);
    assert_stops(unmask_as(0), FA_MALFORMED, "the confirmation of 'b'");
}

static void a_site_confirms_one_sound_list_of_survivors(void **state)
{
    (void)state;
    reach_confirm(&(fa_site_list){{0, 1, 2, 3, 4, 5}, 6});
    assert_stops(confirm_as(0, &(fa_site_list){{0, 1, 2, 3}, 4}), FA_MALFORMED, "the threshold needs 5");
    assert_stops(confirm_as(1, &(fa_site_list){{0, 1, 2, 3, 3}, 5}), FA_MALFORMED, "ascending");
    assert_stops(confirm_as(2, &(fa_site_list){{0, 1, 2, 3, 6}, 5}), FA_MALFORMED, "not among the sharers");
    const fa_site_list first_five = {{0, 1, 2, 3, 4}, 5};
    assert_stops(fa_site_confirm(group.sites[5], &first_five, group.confirmations.items, &err), FA_MALFORMED,
                 "do not include this site");
    assert_true(confirm_as(4, &first_five));
    assert_stops(confirm_as(4, &(fa_site_list){{0, 1, 2, 3, 4, 5}, 6}), FA_MALFORMED, "repeated");
}

static void a_site_reveals_once_and_only_what_a_threshold_has_confirmed(void **state)
{
    (void)state;
    reach_confirm(&EVERYONE);
    confirm(&(fa_site_list){{0, 1, 2, 3, 4, 5}, 6});
    assert_true(unmask_as(0));
    assert_stops(unmask_as(0), FA_MALFORMED, "repeated");
    assert_true(fa_site_confirm(group.sites[6], &EVERYONE, &group.confirmations.items[5], &err));
    assert_stops(unmask_as(6), FA_MALFORMED, "other sharers or survivors");
    group.confirmations.sites.indices[5] = 6;
    assert_stops(unmask_as(1), FA_MALFORMED, "not among the survivors");
    group.confirmations.sites.count = THRESHOLD - 1;
    assert_stops(unmask_as(2), FA_MALFORMED, "the threshold needs 5");
    group.confirmations.sites = (fa_site_list){{0, 0, 0, 0, 0}, THRESHOLD};
    assert_stops(unmask_as(3), FA_MALFORMED, "ascending");
}

static int make_signers(void **state)
{
    (void)state;
    for (size_t i = 0; i < SITES; i++) {
        group.signers[i] = fa_signer_generate(&err);
        assert_non_null(group.signers[i]);
    }
    return 0;
}

static int free_group(void **state)
{
    (void)state;
    for (size_t i = 0; i < SITES; i++) {
        fa_site_free(group.sites[i]);
        fa_signer_free(group.signers[i]);
    }
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_revealed_shares_remove_exactly_the_masks_that_remain),
        cmocka_unit_test(terms_are_within_a_pinned_sites_range),
        cmocka_unit_test(a_site_shares_only_if_every_advert_keeps_the_rules),
        cmocka_unit_test(a_site_masks_only_with_enough_good_shares),
        cmocka_unit_test(a_site_that_is_shown_other_adverts_cannot_open_its_shares),
        cmocka_unit_test(a_site_that_is_shown_other_sharers_has_other_masks_and_reveals_nothing),
        cmocka_unit_test(a_site_confirms_one_sound_list_of_survivors),
        cmocka_unit_test(a_site_reveals_once_and_only_what_a_threshold_has_confirmed),
    };
    return cmocka_run_group_tests(tests, make_signers, free_group);
}
