#include "secure/site_checks.h"

#include <math.h>
#include <string.h>

#include "core/names.h"

#define LEAST_RANGE 0x1p-900 /* so that S / R is finite */

static bool is_bound(double value)
{
    return isfinite(value) && value >= 0;
}

bool fa_site_check_terms(const fa_secure_terms *terms, const fa_site_limits *limits, fa_error *err)
{
    if (!is_bound(terms->range) || terms->range < LEAST_RANGE || !is_bound(terms->clip_norm) ||
        !is_bound(terms->max_weight)) {
        return fa_fail(err, FA_MALFORMED,
                       "the server's terms make no sense: range %g, clip norm %g, maximum weight %g",
                       terms->range, terms->clip_norm, terms->max_weight);
    }
    bool is_widened = terms->is_private && terms->clip_norm > terms->range;
    double range = is_widened ? terms->clip_norm : terms->range;
    return !limits->find_peer || range <= limits->max_range ||
           fa_fail(
               err, FA_UNSAFE,
               "the server's %s makes the range %g, and this site's max_range (--max-range) is %g. A wide "
               "range rounds small updates to zero, which exposes the others",
               is_widened ? "--clip-norm" : "--secure-range", range, limits->max_range);
}

static bool same_signing_key(const fa_signing_key *a, const fa_signing_key *b)
{
    return memcmp(a->bytes, b->bytes, sizeof a->bytes) == 0;
}

static bool same_body(const fa_advert *a, const fa_advert *b)
{
    return same_signing_key(&a->signing_key, &b->signing_key) &&
           memcmp(a->share_key.bytes, b->share_key.bytes, sizeof a->share_key.bytes) == 0 &&
           memcmp(a->mask_key.bytes, b->mask_key.bytes, sizeof a->mask_key.bytes) == 0 &&
           a->weight == b->weight && fa_sha256_equal(&a->seed_hash, &b->seed_hash);
}

static bool check_pinned(const fa_site_limits *limits, const fa_advert *advert, fa_error *err)
{
    if (!limits->find_peer) {
        return true;
    }
    const fa_signing_key *pinned = limits->find_peer(limits->peers, advert->name);
    if (!pinned) {
        return fa_fail(err, FA_UNSAFE, "the group has '%s', which is not among this site's peers",
                       advert->name);
    }
    return same_signing_key(pinned, &advert->signing_key) ||
           fa_fail(err, FA_UNSAFE, "the advert of '%s' is signed with a key other than the one in the peers",
                   advert->name);
}

/* Checks advert i alone, and against those before it. */
static bool check_advert(const fa_site_setup *setup, const fa_advert *adverts, size_t i, fa_error *err)
{
    const fa_advert *advert = &adverts[i];
    size_t length = strlen(advert->name);
    if (length == 0 || length > FA_MAX_CLIENT_NAME) {
        return fa_fail(err, FA_MALFORMED, "an advert has a name of %zu bytes", length);
    }
    if (i > 0 && strcmp(adverts[i - 1].name, advert->name) >= 0) {
        return fa_fail(err, FA_MALFORMED, "the adverts are not in ascending order of name at '%s'",
                       advert->name);
    }
    if (!check_pinned(setup->limits, advert, err)) {
        return false;
    }
    if (!fa_advert_check(advert, &setup->context, &setup->terms, err)) {
        err->code = err->code == FA_BAD_WEIGHT ? FA_MALFORMED : err->code;
        return fa_fail_within(err, "the advert of '%s' is forged, or is for another model, config or attempt",
                              advert->name);
    }
    for (size_t k = 0; k < i; k++) {
        if (fa_adverts_overlap(&adverts[k], advert)) {
            return fa_fail(err, FA_MALFORMED, "the adverts of '%s' and '%s' have a key in common",
                           adverts[k].name, advert->name);
        }
    }
    return true;
}

bool fa_site_check_adverts(const fa_site_setup *setup, const fa_advert *own, const fa_advert *adverts,
                           size_t count, size_t *own_index, fa_error *err)
{
    if (count < FA_GROUP_MIN || count > FA_GROUP_MAX) {
        return fa_fail(err, FA_MALFORMED, "the group has %zu adverts, and must have %d to %d", count,
                       FA_GROUP_MIN, FA_GROUP_MAX);
    }
    size_t index = 0;
    while (index < count && strcmp(adverts[index].name, own->name) != 0) {
        index++;
    }
    if (index == count || !same_body(&adverts[index], own)) {
        return fa_fail(err, FA_MALFORMED, "this site's own advert is %s",
                       index == count ? "missing from the group" : "not the one that it sent");
    }
    for (size_t i = 0; i < count; i++) {
        if (!check_advert(setup, adverts, i, err)) {
            return false;
        }
    }
    *own_index = index;
    size_t threshold = fa_secure_threshold(count);
    return threshold >= setup->limits->min_group ||
           fa_fail(err, FA_UNSAFE,
                   "the group is too small: %zu sites give a threshold of %zu, and this site's min_group "
                   "(--min-group) is %zu",
                   count, threshold, setup->limits->min_group);
}

bool fa_site_check_list(const fa_site_list *list, const char *what, const fa_site_list *outer,
                        const char *outer_what, size_t least, fa_error *err)
{
    for (size_t k = 0; k < list->count; k++) {
        if (k > 0 && list->indices[k] <= list->indices[k - 1]) {
            return fa_fail(err, FA_MALFORMED, "the %s are not in ascending order", what);
        }
        if (!fa_site_list_has(outer, list->indices[k])) {
            return fa_fail(err, FA_MALFORMED, "the %s include index %u, which is not among the %s", what,
                           list->indices[k], outer_what);
        }
    }
    return list->count >= least || fa_fail(err, FA_MALFORMED, "there are %zu %s, and the threshold needs %zu",
                                           list->count, what, least);
}

bool fa_site_check_weights(const fa_site_limits *limits, const fa_advert *adverts,
                           const fa_site_list *sharers, fa_error *err)
{
    double total = fa_total_weight(adverts, sharers);
    for (size_t k = 0; limits->find_peer && k < sharers->count; k++) {
        const fa_advert *advert = &adverts[sharers->indices[k]];
        if (advert->weight / total > limits->max_weight_share) {
            return fa_fail(err, FA_UNSAFE,
                           "'%s' has %.4g of the group's weight, and this site's max_weight_share "
                           "(--max-weight-share) is %g",
                           advert->name, advert->weight / total, limits->max_weight_share);
        }
    }
    return true;
}
