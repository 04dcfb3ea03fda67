#include "secure/advert.h"

#include <math.h>
#include <string.h>

#include "core/checked.h"
#include "core/weight.h"
#include "secure/transcript.h"

double fa_advert_weight(const fa_secure_terms *terms, double weight)
{
    if (terms->is_private) {
        return 1;
    }
    return terms->max_weight > 0 ? fmin(weight, terms->max_weight) : weight;
}

bool fa_hash_seed(const fa_sha256 *context, const char *name, const fa_secret *seed, fa_sha256 *seed_hash,
                  fa_error *err)
{
    return FA_HASH(seed_hash, err, "seed", fa_field_hash(context), fa_field_text(name),
                   fa_field_bytes(seed->bytes, sizeof seed->bytes));
}

static bool hash_bodies(const char *label, const fa_sha256 *context, const fa_advert *adverts, size_t count,
                        fa_sha256 *hash, fa_error *err)
{
    fa_transcript transcript = fa_transcript_begin(label);
    fa_transcript_add(&transcript, fa_field_hash(context));
    for (const fa_advert *advert = adverts; advert < adverts + count; advert++) {
        const fa_field body[] = {
            fa_field_text(advert->name),
            fa_field_bytes(advert->signing_key.bytes, sizeof advert->signing_key.bytes),
            fa_field_bytes(advert->share_key.bytes, sizeof advert->share_key.bytes),
            fa_field_bytes(advert->mask_key.bytes, sizeof advert->mask_key.bytes),
            fa_field_f64(advert->weight),
            fa_field_hash(&advert->seed_hash),
        };
        fa_transcript_add_list(&transcript, body, FA_COUNT(body));
    }
    return fa_transcript_end(&transcript, hash, err);
}

bool fa_advert_sign(fa_advert *advert, const fa_sha256 *context, const fa_signer *signer, fa_error *err)
{
    fa_sha256 hash;
    advert->signing_key = *fa_signer_public(signer);
    return hash_bodies("advert", context, advert, 1, &hash, err) &&
           fa_sign(signer, &hash, &advert->signature, err);
}

static bool same_key(const fa_x25519_public *a, const fa_x25519_public *b)
{
    return memcmp(a->bytes, b->bytes, sizeof a->bytes) == 0;
}

static bool check_weight(double weight, const fa_secure_terms *terms, fa_error *err)
{
    if (!(weight >= FA_MIN_WEIGHT && weight <= FA_MAX_WEIGHT)) {
        return fa_fail(err, FA_BAD_WEIGHT, "the weight is %g, and must be from 2^-32 to 2^53", weight);
    }
    double allowed = fa_advert_weight(terms, weight);
    return weight == allowed || fa_fail(err, FA_BAD_WEIGHT, "the weight is %g, and this run allows %s%g",
                                        weight, terms->is_private ? "only " : "at most ", allowed);
}

bool fa_advert_check(const fa_advert *advert, const fa_sha256 *context, const fa_secure_terms *terms,
                     fa_error *err)
{
    fa_sha256 hash;
    return check_weight(advert->weight, terms, err) &&
           hash_bodies("advert", context, advert, 1, &hash, err) &&
           fa_signature_check(&advert->signing_key, &hash, &advert->signature, err) &&
           (!same_key(&advert->share_key, &advert->mask_key) ||
            fa_fail(err, FA_MALFORMED, "the share key and the mask key are the same")) &&
           fa_x25519_check(&advert->share_key, err) && fa_x25519_check(&advert->mask_key, err);
}

bool fa_adverts_overlap(const fa_advert *a, const fa_advert *b)
{
    return memcmp(a->signing_key.bytes, b->signing_key.bytes, sizeof a->signing_key.bytes) == 0 ||
           same_key(&a->share_key, &b->share_key) || same_key(&a->share_key, &b->mask_key) ||
           same_key(&a->mask_key, &b->share_key) || same_key(&a->mask_key, &b->mask_key);
}

bool fa_hash_adverts(const fa_sha256 *context, const fa_advert *adverts, size_t count, fa_sha256 *hash,
                     fa_error *err)
{
    return hash_bodies("adverts", context, adverts, count, hash, err);
}

bool fa_hash_sharers(const fa_sha256 *adverts_hash, const fa_site_list *sharers, fa_sha256 *hash,
                     fa_error *err)
{
    return FA_HASH(hash, err, "sharers", fa_field_hash(adverts_hash), fa_field_sites(sharers));
}

bool fa_hash_confirmation(const fa_sha256 *sharers_hash, const fa_site_list *survivors, fa_sha256 *hash,
                          fa_error *err)
{
    return FA_HASH(hash, err, "confirm", fa_field_hash(sharers_hash), fa_field_sites(survivors));
}

double fa_total_weight(const fa_advert *adverts, const fa_site_list *sharers)
{
    double total = 0;
    for (size_t k = 0; k < sharers->count; k++) {
        total += adverts[sharers->indices[k]].weight;
    }
    return total;
}

bool fa_advert_check_seed(const fa_advert *advert, const fa_sha256 *context, const fa_secret *seed,
                          fa_error *err)
{
    fa_sha256 hash;
    return fa_hash_seed(context, advert->name, seed, &hash, err) &&
           (fa_sha256_equal(&hash, &advert->seed_hash) ||
            fa_fail(err, FA_MALFORMED, "the shares of the seed of '%s' do not match its advert",
                    advert->name));
}

bool fa_advert_check_mask_key(const fa_advert *advert, const fa_secret *private_key, fa_error *err)
{
    fa_x25519_public public_key;
    return fa_x25519_public_of(private_key, &public_key, err) &&
           (same_key(&public_key, &advert->mask_key) ||
            fa_fail(err, FA_MALFORMED, "the shares of the mask key of '%s' do not match its advert",
                    advert->name));
}
