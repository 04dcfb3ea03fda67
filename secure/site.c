#include "secure/site.h"

#include <stdlib.h>
#include <string.h>

#include "core/names.h"
#include "secure/shamir.h"
#include "secure/site_checks.h"

typedef enum {
    SHARE,
    MASK,
    CONFIRM,
    UNMASK,
    ENDED,
} step;

typedef struct {
    fa_secret share_key, mask_key, seed;
    fa_secret agreed[FA_GROUP_MAX];   /* with each peer's share key */
    fa_share_pair held[FA_GROUP_MAX]; /* this site's shares of each sharer's secrets */
} secrets;

struct fa_site {
    fa_site_setup setup;
    step next;
    fa_advert advert;
    secrets secrets;

    fa_advert adverts[FA_GROUP_MAX];
    char names[FA_GROUP_MAX][FA_MAX_CLIENT_NAME + 1];
    size_t own, threshold;
    fa_site_list others, sharers, survivors;
    fa_sha256 adverts_hash, sharers_hash, confirmation;
};

static bool make_advert(fa_site *site, fa_error *err)
{
    const fa_site_setup *setup = &site->setup;
    secrets *own = &site->secrets;
    fa_advert *advert = &site->advert;
    *advert = (fa_advert){.name = setup->name, .weight = setup->weight};
    return fa_secure_random(&own->share_key, sizeof own->share_key, err) &&
           fa_secure_random(&own->mask_key, sizeof own->mask_key, err) &&
           fa_secure_random(&own->seed, sizeof own->seed, err) &&
           fa_x25519_public_of(&own->share_key, &advert->share_key, err) &&
           fa_x25519_public_of(&own->mask_key, &advert->mask_key, err) &&
           fa_hash_seed(&setup->context, setup->name, &own->seed, &advert->seed_hash, err) &&
           fa_advert_sign(advert, &setup->context, setup->signer, err);
}

fa_site *fa_site_create(const fa_site_setup *setup, fa_error *err)
{
    fa_site *site = calloc(1, sizeof *site);
    if (!site) {
        fa_fail_memory(err);
        return NULL;
    }
    site->setup = *setup;
    if (!make_advert(site, err)) {
        fa_site_free(site);
        return NULL;
    }
    return site;
}

void fa_site_free(fa_site *site)
{
    if (site) {
        fa_secure_erase(&site->secrets, sizeof site->secrets);
        free(site);
    }
}

const fa_advert *fa_site_advert(const fa_site *site)
{
    return &site->advert;
}

static bool begin_step(const fa_site *site, step wanted, fa_error *err)
{
    return site->next == wanted ||
           fa_fail(err, FA_MALFORMED, "a phase of secure aggregation was repeated, or came out of order");
}

static bool end_step(fa_site *site, bool succeeded)
{
    site->next = succeeded ? site->next + 1 : ENDED;
    if (site->next == ENDED) {
        fa_secure_erase(&site->secrets, sizeof site->secrets);
    }
    return succeeded;
}

/* ---- Share */

static bool keep_adverts(fa_site *site, const fa_advert *adverts, size_t count, fa_error *err)
{
    site->threshold = fa_secure_threshold(count);
    for (size_t i = 0; i < count; i++) {
        site->adverts[i] = adverts[i];
        site->adverts[i].name = memcpy(site->names[i], adverts[i].name, strlen(adverts[i].name) + 1);
        if (i != site->own) {
            site->others.indices[site->others.count++] = (uint8_t)i;
        }
    }
    return fa_hash_adverts(&site->setup.context, adverts, count, &site->adverts_hash, err);
}

static bool seal_for(fa_site *site, size_t peer, const fa_secret *mask_key_share, const fa_secret *seed_share,
                     fa_sealed *sealed, fa_error *err)
{
    fa_secret *agreed = &site->secrets.agreed[peer];
    fa_share_pair pair = {*mask_key_share, *seed_share};
    fa_secret key;
    bool ok = fa_x25519_agree(&site->secrets.share_key, &site->adverts[peer].share_key, agreed, err) &&
              fa_share_key(agreed, &site->adverts_hash, site->own, peer, &key, err) &&
              fa_seal(&key, &pair, sealed, err);
    fa_secure_erase(&pair, sizeof pair);
    fa_secure_erase(&key, sizeof key);
    return ok;
}

static bool split_and_seal(fa_site *site, size_t count, fa_sealed_list *outgoing, fa_error *err)
{
    fa_secret mask_keys[FA_GROUP_MAX], seeds[FA_GROUP_MAX];
    bool ok = fa_shamir_split(&site->secrets.mask_key, site->threshold, count, mask_keys, err) &&
              fa_shamir_split(&site->secrets.seed, site->threshold, count, seeds, err);
    outgoing->sites = site->others;
    for (size_t k = 0; ok && k < site->others.count; k++) {
        size_t peer = site->others.indices[k];
        ok = seal_for(site, peer, &mask_keys[peer], &seeds[peer], &outgoing->items[k], err);
    }
    if (ok) { /* it keeps no share of its own mask key, which it must never reveal */
        site->secrets.held[site->own].seed = seeds[site->own];
    }
    fa_secure_erase(mask_keys, sizeof mask_keys);
    fa_secure_erase(seeds, sizeof seeds);
    return ok;
}

bool fa_site_share(fa_site *site, const fa_advert *adverts, size_t count, fa_sealed_list *outgoing,
                   fa_error *err)
{
    return end_step(
        site, begin_step(site, SHARE, err) &&
                  fa_site_check_adverts(&site->setup, &site->advert, adverts, count, &site->own, err) &&
                  keep_adverts(site, adverts, count, err) && split_and_seal(site, count, outgoing, err));
}

/* ---- Upload */

static bool open_shares(fa_site *site, const fa_sealed_list *incoming, fa_error *err)
{
    for (size_t k = 0; k < incoming->sites.count; k++) {
        size_t peer = incoming->sites.indices[k];
        fa_secret key;
        bool ok =
            fa_share_key(&site->secrets.agreed[peer], &site->adverts_hash, peer, site->own, &key, err) &&
            fa_unseal(&key, &incoming->items[k], &site->secrets.held[peer], err);
        fa_secure_erase(&key, sizeof key);
        if (!ok) {
            return fa_fail_within(err, "the share from '%s' is damaged, or that site was shown other adverts",
                                  site->adverts[peer].name);
        }
    }
    return true;
}

static bool keep_sharers(fa_site *site, const fa_site_list *senders, fa_error *err)
{
    for (size_t i = 0; i <= site->others.count; i++) {
        if (i == site->own || fa_site_list_has(senders, i)) {
            site->sharers.indices[site->sharers.count++] = (uint8_t)i;
        }
    }
    return fa_site_check_weights(site->setup.limits, site->adverts, &site->sharers, err) &&
           fa_hash_sharers(&site->adverts_hash, &site->sharers, &site->sharers_hash, err);
}

static bool derive_masks(const fa_site *site, fa_site_masks *masks, fa_error *err)
{
    masks->count = site->sharers.count;
    masks->total_weight = fa_total_weight(site->adverts, &site->sharers);
    bool ok = true;
    for (size_t k = 0; ok && k < site->sharers.count; k++) {
        size_t peer = site->sharers.indices[k];
        ok = peer == site->own
                 ? fa_self_mask(&site->secrets.seed, &site->setup.context, &masks->masks[k], err)
                 : fa_pair_mask(&site->secrets.mask_key, site->own, &site->adverts[peer].mask_key, peer,
                                &site->sharers_hash, &masks->masks[k], err);
    }
    return ok;
}

bool fa_site_mask(fa_site *site, const fa_sealed_list *incoming, fa_site_masks *masks, fa_error *err)
{
    return end_step(site, begin_step(site, MASK, err) &&
                              fa_site_check_list(&incoming->sites, "other sharers", &site->others,
                                                 "other adverts", site->threshold - 1, err) &&
                              open_shares(site, incoming, err) && keep_sharers(site, &incoming->sites, err) &&
                              derive_masks(site, masks, err));
}

/* ---- Confirm */

static bool keep_survivors(fa_site *site, const fa_site_list *survivors, fa_error *err)
{
    site->survivors = *survivors;
    return fa_site_check_list(survivors, "survivors", &site->sharers, "sharers", site->threshold, err) &&
           (fa_site_list_has(survivors, site->own) ||
            fa_fail(err, FA_MALFORMED, "the survivors do not include this site, which has uploaded")) &&
           fa_hash_confirmation(&site->sharers_hash, survivors, &site->confirmation, err);
}

bool fa_site_confirm(fa_site *site, const fa_site_list *survivors, fa_signature *signature, fa_error *err)
{
    return end_step(site, begin_step(site, CONFIRM, err) && keep_survivors(site, survivors, err) &&
                              fa_sign(site->setup.signer, &site->confirmation, signature, err));
}

/* ---- Unmask */

static bool check_confirmations(const fa_site *site, const fa_signature_list *confirmations, fa_error *err)
{
    if (!fa_site_check_list(&confirmations->sites, "confirmations", &site->survivors, "survivors",
                            site->threshold, err)) {
        return false;
    }
    for (size_t k = 0; k < confirmations->sites.count; k++) {
        const fa_advert *signer = &site->adverts[confirmations->sites.indices[k]];
        if (!fa_signature_check(&signer->signing_key, &site->confirmation, &confirmations->items[k], err)) {
            return fa_fail_within(err,
                                  "the confirmation of '%s' is forged, or is for other sharers or survivors",
                                  signer->name);
        }
    }
    return true;
}

static void reveal(const fa_site *site, fa_revealed_shares *revealed)
{
    revealed->seeds.sites.count = revealed->mask_keys.sites.count = 0;
    for (size_t k = 0; k < site->sharers.count; k++) {
        uint8_t peer = site->sharers.indices[k];
        const fa_share_pair *held = &site->secrets.held[peer];
        bool survived = fa_site_list_has(&site->survivors, peer);
        fa_share_list *list = survived ? &revealed->seeds : &revealed->mask_keys;
        list->items[list->sites.count] = survived ? held->seed : held->mask_key;
        list->sites.indices[list->sites.count++] = peer;
    }
}

bool fa_site_unmask(fa_site *site, const fa_signature_list *confirmations, fa_revealed_shares *revealed,
                    fa_error *err)
{
    bool ok = begin_step(site, UNMASK, err) && check_confirmations(site, confirmations, err);
    if (ok) {
        reveal(site, revealed);
    }
    return end_step(site, ok);
}
