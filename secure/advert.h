/* A site's advert, and the hashes of a group's three lists: its adverts, its sharers and its survivors. Any
 * thread may call these functions. An advert borrows its name. */
#pragma once

#include "secure/primitives.h"
#include "secure/signature.h"

typedef struct {
    const char *name;
    fa_signing_key signing_key;
    fa_x25519_public share_key, mask_key;
    double weight;
    fa_sha256 seed_hash;
    fa_signature signature;
} fa_advert;

/* The weight that a site advertises and pushes, if its own is `weight`. */
double fa_advert_weight(const fa_secure_terms *terms, double weight);

bool fa_hash_seed(const fa_sha256 *context, const char *name, const fa_secret *seed, fa_sha256 *seed_hash,
                  fa_error *err);

/* Fills in `signing_key` and `signature`. */
bool fa_advert_sign(fa_advert *advert, const fa_sha256 *context, const fa_signer *signer, fa_error *err);
/* Checks all that one advert can show. Fails with FA_BAD_WEIGHT for a weight that the terms do not allow, or
 * with FA_MALFORMED for a bad signature, or for X25519 keys that are equal or give a secret of zeros. */
bool fa_advert_check(const fa_advert *advert, const fa_sha256 *context, const fa_secure_terms *terms,
                     fa_error *err);
/* Whether two sites' adverts have a signing key or an X25519 key in common. */
bool fa_adverts_overlap(const fa_advert *a, const fa_advert *b);

bool fa_hash_adverts(const fa_sha256 *context, const fa_advert *adverts, size_t count, fa_sha256 *hash,
                     fa_error *err);
bool fa_hash_sharers(const fa_sha256 *adverts_hash, const fa_site_list *sharers, fa_sha256 *hash,
                     fa_error *err);
/* What each survivor signs in the Confirm phase. */
bool fa_hash_confirmation(const fa_sha256 *sharers_hash, const fa_site_list *survivors, fa_sha256 *hash,
                          fa_error *err);

/* W: the sharers' weights, added in the order of their indices. */
double fa_total_weight(const fa_advert *adverts, const fa_site_list *sharers);

/* These check a secret that was recovered from shares against its advert, and fail with FA_MALFORMED. */
bool fa_advert_check_seed(const fa_advert *advert, const fa_sha256 *context, const fa_secret *seed,
                          fa_error *err);
bool fa_advert_check_mask_key(const fa_advert *advert, const fa_secret *private_key, fa_error *err);
