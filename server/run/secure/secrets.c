#include "server/run/secure/secrets.h"

#include <stdlib.h>
#include <string.h>

#include "secure/shamir.h"

typedef struct {
    fa_group_lists lists;
    fa_site_list holders; /* those who revealed their shares */
    const fa_group_member *holder_members[FA_GROUP_MAX];
    fa_mask *masks;
    size_t mask_count;
} recovery;

/* `place` is that of the secret's share in each holder's message. */
static fa_secret combine(const recovery *self, size_t place)
{
    fa_secret shares[FA_GROUP_MAX];
    for (size_t k = 0; k < self->holders.count; k++) {
        const uint8_t *revealed = self->holder_members[k]->messages[FA_GROUP_UNMASK].data;
        memcpy(shares[k].bytes, revealed + place * FA_SECRET_BYTES, FA_SECRET_BYTES);
    }
    fa_secret secret;
    fa_shamir_combine(&self->holders, shares, &secret);
    return secret;
}

static bool remove_self_mask(recovery *self, size_t survivor, size_t place, fa_error *err)
{
    const fa_advert *advert = &self->lists.adverts[survivor];
    fa_secret seed = combine(self, place);
    fa_mask *mask = &self->masks[self->mask_count++];
    bool ok = fa_advert_check_seed(advert, &self->lists.context, &seed, err) &&
              fa_self_mask(&seed, &self->lists.context, mask, err);
    mask->subtract = !mask->subtract;
    fa_secure_erase(&seed, sizeof seed);
    return ok;
}

/* The masks that the dropout would have applied cancel those that the survivors did. */
static bool remove_pair_masks(recovery *self, size_t dropout, size_t place, fa_error *err)
{
    const fa_group_lists *lists = &self->lists;
    fa_secret key = combine(self, place);
    bool ok = fa_advert_check_mask_key(&lists->adverts[dropout], &key, err);
    for (size_t k = 0; ok && k < lists->survivors.count; k++) {
        size_t survivor = lists->survivors.indices[k];
        ok = fa_pair_mask(&key, dropout, &lists->adverts[survivor].mask_key, survivor, &lists->sharers_hash,
                          &self->masks[self->mask_count++], err);
    }
    fa_secure_erase(&key, sizeof key);
    return ok;
}

static bool find_masks(recovery *self, fa_error *err)
{
    const fa_group_lists *lists = &self->lists;
    size_t place = 0;
    bool ok = true;
    for (; ok && place < lists->survivors.count; place++) {
        ok = remove_self_mask(self, lists->survivors.indices[place], place, err);
    }
    for (size_t k = 0; ok && k < lists->sharers.count; k++) {
        size_t sharer = lists->sharers.indices[k];
        ok = fa_site_list_has(&lists->survivors, sharer) || remove_pair_masks(self, sharer, place++, err);
    }
    return ok;
}

static bool check_cancellation(const recovery *self, uint64_t check_sum, fa_error *err)
{
    fa_mask_cipher *cipher = fa_mask_cipher_create(self->masks, self->mask_count, err);
    bool ok =
        cipher && fa_mask_cipher_apply(cipher, FA_CHECK_STREAM, 0, sizeof check_sum, &check_sum, 1, err);
    fa_mask_cipher_free(cipher);
    return ok && (check_sum == self->lists.survivors.count ||
                  fa_fail(err, FA_MALFORMED, "its masks do not cancel, so some site masked wrongly"));
}

bool fa_secrets_recover(const fa_group *group, const fa_secure_basis *basis, uint64_t check_sum,
                        fa_unmasked_group *unmasked, fa_error *err)
{
    *unmasked = (fa_unmasked_group){.terms = basis->terms};
    recovery self = {.holders = fa_group_indices(group, FA_GROUP_UNMASK)};
    fa_group_answers(group, FA_GROUP_UNMASK, self.holder_members);
    const fa_group_lists *lists = &self.lists;
    if (!fa_group_lists_read(&self.lists, group, basis, err)) {
        return false;
    }
    size_t count = unmasked->survivor_count = lists->survivors.count;
    size_t mask_count = count * (1 + lists->sharers.count - count);
    const char **survivors = calloc(count, sizeof *survivors);
    unmasked->survivors = survivors;
    unmasked->masks = self.masks = calloc(mask_count, sizeof *self.masks);
    if (!survivors || !self.masks) {
        return fa_fail_memory(err);
    }
    for (size_t k = 0; k < count; k++) {
        survivors[k] = lists->adverts[lists->survivors.indices[k]].name;
    }
    unmasked->mask_count = mask_count;
    unmasked->total_weight = fa_total_weight(lists->adverts, &lists->sharers);
    return find_masks(&self, err) && check_cancellation(&self, check_sum, err);
}

void fa_secrets_clear(fa_unmasked_group *unmasked)
{
    if (unmasked->mask_count > 0) {
        fa_secure_erase((void *)unmasked->masks, unmasked->mask_count * sizeof *unmasked->masks);
    }
    free((void *)unmasked->masks);
    free((void *)unmasked->survivors);
    *unmasked = (fa_unmasked_group){0};
}
