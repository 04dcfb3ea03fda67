/* One site's side of one attempt, as a pure state machine. Each step takes what the daemon said, checks it by
 * the rules of docs/reference/secure-protocol.md, and gives the site's next message.
 *
 * Each step runs at most once, in the order of this file. That is what makes a site confirm only one list of
 * survivors, and reveal only one kind of share for each peer. A step that fails ends the attempt and erases
 * its secrets. It fails with FA_MALFORMED if the daemon broke the protocol, with FA_UNSAFE if one of the
 * site's own limits is not met, or with FA_CORRUPT if a peer's share does not decrypt.
 *
 * The caller owns the site, and one thread at a time uses it. */
#pragma once

#include "secure/advert.h"
#include "secure/mask.h"
#include "secure/seal.h"

typedef struct {
    size_t min_group; /* the least threshold */

    /* The rest applies only to a pinned site, for which `find_peer` is not NULL. It returns NULL for a name
     * that is not among the peers. */
    const fa_signing_key *(*find_peer)(const void *peers, const char *name);
    const void *peers;
    double max_range, max_weight_share;
} fa_site_limits;

/* The site borrows all that this points to. */
typedef struct {
    const char *name;
    const fa_signer *signer;
    const fa_site_limits *limits;
    fa_sha256 context;
    fa_secure_terms terms; /* which have passed fa_site_check_terms */
    double weight;         /* from fa_advert_weight */
} fa_site_setup;

/* In each of these lists, item k belongs to the site `sites.indices[k]`. */
typedef struct {
    fa_site_list sites;
    fa_sealed items[FA_GROUP_MAX];
} fa_sealed_list;

typedef struct {
    fa_site_list sites;
    fa_signature items[FA_GROUP_MAX];
} fa_signature_list;

typedef struct {
    fa_site_list sites;
    fa_secret items[FA_GROUP_MAX];
} fa_share_list;

/* All that the upload needs. The caller erases it. */
typedef struct {
    fa_mask masks[FA_GROUP_MAX];
    size_t count;
    double total_weight; /* of the sharers */
} fa_site_masks;

typedef struct {
    fa_share_list seeds, mask_keys;
} fa_revealed_shares;

typedef struct fa_site fa_site;

/* Checks a task's terms, before any attempt. */
bool fa_site_check_terms(const fa_secure_terms *terms, const fa_site_limits *limits, fa_error *err);

/* Makes fresh secrets, and the advert. */
fa_site *fa_site_create(const fa_site_setup *setup, fa_error *err);
void fa_site_free(fa_site *site); /* erases it; accepts NULL */
const fa_advert *fa_site_advert(const fa_site *site);

/* Takes the adverts, which it copies, and gives the shares for the other sites. */
bool fa_site_share(fa_site *site, const fa_advert *adverts, size_t count, fa_sealed_list *outgoing,
                   fa_error *err);
/* Takes the shares from the other sharers, and gives the masks. */
bool fa_site_mask(fa_site *site, const fa_sealed_list *incoming, fa_site_masks *masks, fa_error *err);
bool fa_site_confirm(fa_site *site, const fa_site_list *survivors, fa_signature *signature, fa_error *err);
bool fa_site_unmask(fa_site *site, const fa_signature_list *confirmations, fa_revealed_shares *revealed,
                    fa_error *err);
