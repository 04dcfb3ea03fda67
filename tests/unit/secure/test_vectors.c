/* The test vectors of docs/reference/secure-protocol.md, which the Python client is also held to. */
#include <endian.h>
#include <openssl/ec.h>
#include <openssl/obj_mac.h>
#include <stdlib.h>

#include "clients/c/credentials.h"
#include "clients/c/secure/masker.h"
#include "clients/c/secure/record.h"
#include "clients/c/secure/version.h"
#include "core/checked.h"
#include "core/names.h"
#include "secure/shamir.h"
#include "tests/unit/unit.h"

#define RUN_ID "0123456789abcdef0123456789abcdef"
#define assert_vector(name, value) assert_vector_bytes((name), &(value), sizeof(value))

enum {
    A,
    B,
    C,
    D,
    SITES
};
enum {
    SIGNING_KEY = 1,
    SHARE_KEY,
    MASK_KEY,
    SEED,
    LINEAR,
    QUADRATIC
};
enum {
    LONGEST_VECTOR = 128
};

static const char *const NAMES[SITES] = {"a", "b", "c", "d"};
static const fa_site_list SHARERS = {{A, B, C, D}, SITES}, SURVIVORS = {{A, B, C}, 3};
static const fa_secure_terms TERMS = {.range = 8};

static char *page;
static fa_error err;
static fa_fetched roles;
static fa_sha256 context, adverts_hash, sharers_hash;
static fa_advert adverts[SITES];

/* Reads the line `name = hex`, and the indented lines that continue it. Returns the size. */
static size_t read_vector(const char *name, uint8_t *bytes)
{
    const char *at = strstr(page, fa_name_of("\n%-14s = ", name).text);
    assert_non_null(at);
    size_t size = 0;
    for (at = strchr(at, '=') + 1; *at != '\n' || at[1] == ' '; at += 2) {
        at += strspn(at, " \n");
        assert_true(size < LONGEST_VECTOR);
        bytes[size++] = (uint8_t)strtoul((char[]){at[0], at[1], '\0'}, NULL, 16);
    }
    return size;
}

static void assert_vector_bytes(const char *name, const void *value, size_t size)
{
    uint8_t expected[LONGEST_VECTOR];
    assert_int_equal(size, read_vector(name, expected));
    assert_memory_equal(value, expected, size);
}

static fa_signature signature_vector(const char *name)
{
    uint8_t bytes[LONGEST_VECTOR];
    fa_signature signature;
    assert_true(fa_signature_set(&signature, bytes, read_vector(name, bytes), &err));
    return signature;
}

static fa_secret repeated(unsigned byte)
{
    fa_secret secret;
    memset(secret.bytes, (int)byte, sizeof secret.bytes);
    return secret;
}

static fa_secret secret_of(unsigned site, unsigned kind)
{
    return repeated(0x10 * (site + 1) + kind);
}

static unsigned times(unsigned a, unsigned b)
{
    unsigned product = 0;
    for (; b > 0; b >>= 1, a = a << 1 ^ (a & 0x80 ? 0x11d : 0)) {
        product ^= b & 1 ? a : 0;
    }
    return product;
}

static fa_secret share_of(unsigned site, unsigned kind, unsigned holder)
{
    unsigned x = holder + 1, first = 0x10 * (site + 1);
    return repeated((first + kind) ^ times(first + LINEAR, x) ^ times(first + QUADRATIC, times(x, x)));
}

static fa_signing_key signing_key_of(unsigned site)
{
    fa_secret scalar = secret_of(site, SIGNING_KEY);
    EC_GROUP *curve = EC_GROUP_new_by_curve_name(NID_X9_62_prime256v1);
    EC_POINT *point = EC_POINT_new(curve);
    BIGNUM *number = BN_bin2bn(scalar.bytes, sizeof scalar.bytes, NULL);
    fa_signing_key key;
    assert_int_equal(EC_POINT_mul(curve, point, number, NULL, NULL, NULL), 1);
    EC_POINT_point2oct(curve, point, POINT_CONVERSION_UNCOMPRESSED, key.bytes, sizeof key.bytes, NULL);
    BN_free(number);
    EC_POINT_free(point);
    EC_GROUP_free(curve);
    return key;
}

/* ---- Each test goes on from the one before */

static void the_context(void **state)
{
    (void)state;
    static const uint64_t one[] = {1}, two[] = {2, 1}, three[] = {3};
    static const float w[] = {0.5F, -2, 0}, mean[] = {1};
    static const uint16_t emb[] = {0x3c00, 0x4000};
    static const int64_t count = 7;
    static const fa_tensor tensors[] = {
        {"w", FA_F32, FA_DENSE, 1, three, w},     {"own", FA_F32, FA_DENSE, 2, two},
        {"mean", FA_F32, FA_DENSE, 1, one, mean}, {"emb", FA_F16, FA_DENSE, 1, two, emb},
        {"head", FA_F32, FA_DENSE, 1, three},     {"count", FA_I64, FA_DENSE, 0, NULL, &count},
    };
    static fa_tensor_role tensor_roles[FA_COUNT(tensors)] = {[1].local = true, [3].frozen = true};
    static fa_tensor_details details[FA_COUNT(tensors)] = {
        [1].withheld = true, [2].statistic = true, [4].tied_to = "w"};
    roles = (fa_fetched){.listed = fa_model_create(&err), .roles = tensor_roles, .details = details};
    for (size_t i = 0; i < FA_COUNT(tensors); i++) {
        assert_true(fa_model_add(roles.listed, &tensors[i], &err));
    }
    fa_config_entry config[] = {{"shift", FA_CONFIG_INTEGER, .integer = -2},
                                {"lr", FA_CONFIG_NUMBER, .number = 0.5},
                                {"rule", FA_CONFIG_TEXT, .text = "sgd"},
                                {"augment", FA_CONFIG_FLAG, .flag = true}};
    fa_round_description round = {RUN_ID, 2, .terms = TERMS, .rounds = 5};
    fa_sha256 round_context, attempt_entry, round_entry;
    assert_true(fa_version_hash(&roles, roles.listed, &round.version, &err) &&
                fa_hash_config(config, FA_COUNT(config), &round.config, &err) &&
                fa_hash_round(&round, &round_context, &err) &&
                fa_hash_attempt(&round_context, 1, UINT64_C(0x0102030405060708), &context, &err) &&
                fa_record_entry_of_attempt(&context, &attempt_entry, &err) &&
                fa_record_entry_of_round(RUN_ID, 2, &round_entry, &err));
    assert_vector("version", round.version);
    assert_vector("config", round.config);
    assert_vector("round_context", round_context);
    assert_vector("context", context);
    assert_vector("record_attempt", attempt_entry);
    assert_vector("record_round", round_entry);
}

static void the_lists_and_signatures(void **state)
{
    (void)state;
    for (unsigned site = 0; site < SITES; site++) {
        fa_advert *advert = &adverts[site];
        fa_secret share_key = secret_of(site, SHARE_KEY), mask_key = secret_of(site, MASK_KEY),
                  seed = secret_of(site, SEED);
        *advert = (fa_advert){NAMES[site], signing_key_of(site), .weight = site + 1};
        assert_true(fa_x25519_public_of(&share_key, &advert->share_key, &err) &&
                    fa_x25519_public_of(&mask_key, &advert->mask_key, &err) &&
                    fa_hash_seed(&context, advert->name, &seed, &advert->seed_hash, &err));
    }
    assert_vector("signing_key", adverts[B].signing_key);
    assert_vector("share_key", adverts[B].share_key);
    assert_vector("mask_key", adverts[B].mask_key);
    assert_vector("seed_hash", adverts[B].seed_hash);
    adverts[B].signature = signature_vector("signature");
    assert_true(fa_advert_check(&adverts[B], &context, &TERMS, &err));

    fa_sha256 confirmed;
    assert_true(fa_hash_adverts(&context, adverts, SITES, &adverts_hash, &err) &&
                fa_hash_sharers(&adverts_hash, &SHARERS, &sharers_hash, &err) &&
                fa_hash_confirmation(&sharers_hash, &SURVIVORS, &confirmed, &err));
    assert_vector("adverts", adverts_hash);
    assert_vector("sharers", sharers_hash);
    fa_signature confirmation = signature_vector("confirmation");
    assert_true(fa_signature_check(&adverts[B].signing_key, &confirmed, &confirmation, &err));
}

static void assert_revealed(const char *name, unsigned site, unsigned kind)
{
    fa_secret shares[] = {share_of(site, kind, A), share_of(site, kind, B), share_of(site, kind, C)};
    fa_secret combined, expected = secret_of(site, kind);
    assert_vector(name, shares[B]);
    fa_shamir_combine(&SURVIVORS, shares, &combined);
    assert_memory_equal(&combined, &expected, sizeof expected);
}

static void the_shares(void **state)
{
    (void)state;
    fa_secret share_key = secret_of(B, SHARE_KEY), agreed, key;
    fa_share_pair pair = {share_of(B, MASK_KEY, C), share_of(B, SEED, C)};
    fa_sealed sealed;
    assert_true(fa_x25519_agree(&share_key, &adverts[C].share_key, &agreed, &err) &&
                fa_share_key(&agreed, &adverts_hash, B, C, &key, &err) &&
                fa_seal(&key, &pair, &sealed, &err));
    assert_vector("sealed_for_c", sealed);
    assert_revealed("seed_share_a", A, SEED);
    assert_revealed("key_share_d", D, MASK_KEY);
}

/* Returns the check word. */
static uint64_t assert_payload(const char *name, const fa_delta_set *delta, const fa_site_masks *masks)
{
    _Alignas(uint64_t) uint8_t words[2 * sizeof(uint64_t) + 3 * sizeof(uint32_t)];
    fa_masker *masker = fa_masker_create(delta, masks, adverts[B].weight, false, &err);
    assert_non_null(masker);
    fa_payload_source *source = fa_masker_source(masker);
    assert_true(source->fill(source, 0, words, sizeof words, &err));
    assert_vector(name, words);
    uint64_t check_word = fa_masker_check_word(masker);
    fa_masker_free(masker);
    return check_word;
}

static void the_upload(void **state)
{
    (void)state;
    fa_site_masks masks = {.count = SITES, .total_weight = fa_total_weight(adverts, &SHARERS)};
    fa_secret mask_key = secret_of(B, MASK_KEY), seed = secret_of(B, SEED);
    for (size_t peer = 0; peer < SITES; peer++) {
        assert_true(peer == B ? fa_self_mask(&seed, &context, &masks.masks[peer], &err)
                              : fa_pair_mask(&mask_key, B, &adverts[peer].mask_key, peer, &sharers_hash,
                                             &masks.masks[peer], &err));
    }
    assert_vector("pair_key_a", masks.masks[A].key);
    assert_vector("self_key", masks.masks[B].key);
    assert_vector("pair_key_c", masks.masks[C].key);

    const fa_tensor trained[] = {
        {"w", FA_F32, FA_DENSE, 1, (uint64_t[]){3}, (float[]){0.75F, -3, 0.125F}},
        {"count", FA_I64, FA_DENSE, 0, NULL, (int64_t[]){9}},
        {"mean", FA_F32, FA_DENSE, 1, (uint64_t[]){1}, (float[]){1.5F}},
    };
    fa_delta_set delta;
    fa_sha256 entry;
    assert_true(fa_delta_set_init(&delta, &(fa_update){trained, FA_COUNT(trained)}, &roles, roles.listed,
                                  &TERMS, &err) &&
                fa_delta_set_entry(&delta, &entry, &err));
    assert_vector("record_update", entry);
    assert_payload("words", &delta, &(fa_site_masks){.total_weight = masks.total_weight});
    uint64_t check_word = htobe64(assert_payload("masked_words", &delta, &masks));
    assert_vector("check_word", check_word);
    fa_delta_set_clear(&delta);
}

static int read_page(void **state)
{
    (void)state;
    page = fa_private_text_read(PAGE_PATH, &err);
    return page ? 0 : -1;
}

static int free_all(void **state)
{
    (void)state;
    fa_model_free(roles.listed);
    free(page);
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_context),
        cmocka_unit_test(the_lists_and_signatures),
        cmocka_unit_test(the_shares),
        cmocka_unit_test(the_upload),
    };
    return cmocka_run_group_tests(tests, read_page, free_all);
}
