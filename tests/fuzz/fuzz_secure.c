/* The messages of secure aggregation: a site's requests, the daemon's answers, and a stored group. One
 * message of an honest attempt is forged, and the attempt goes on from there.
 *
 * The input is three bytes that pick the test, the step and the site. Then come a number that says how much
 * of the honest message to keep, a number that says where to change it, a blob to XOR there, and bytes to
 * append. */
#include <stdlib.h>
#include <string.h>

#include "clients/c/secure/wire.h"
#include "core/checked.h"
#include "secure/site_checks.h"
#include "server/run/secure/describe.h"
#include "server/store/secure_files.h"
#include "tests/fuzz/support/attempt.h"
#include "tests/fuzz/support/input.h"

/* The caller frees the result. */
static ProtobufCBinaryData forge(ProtobufCBinaryData honest, fuzz_input input)
{
    size_t kept = fa_min(fuzz_take_number(&input), honest.len);
    size_t offset = fuzz_take_number(&input);
    fuzz_input change = fuzz_take_blob(&input);
    ProtobufCBinaryData forged = {kept + input.size, malloc(fa_max(kept + input.size, 1))};
    fuzz_require(forged.data, "there is memory");
    for (size_t i = 0; i < forged.len; i++) {
        forged.data[i] = i < kept ? honest.data[i] : input.data[i - kept];
    }
    for (size_t i = 0; kept > 0 && i < change.size; i++) {
        forged.data[(offset + i) % kept] ^= change.data[i];
    }
    return forged;
}

static bool take(fa_groups *groups, size_t site, ProtobufCBinaryData request, bool is_trusted)
{
    ProtobufCBinaryData answer = {0};
    bool is_taken = request.len > 0 && fuzz_groups_take(groups, site, request, is_trusted, &answer);
    free(answer.data);
    return is_taken;
}

/* Sends the honest requests of the steps from `first` up to `end`. The first site asks again for each answer.
 */
static void play(fa_groups *groups, size_t first, size_t end, bool is_trusted)
{
    for (size_t step = first; step < end; step++) {
        if (step == 1 + FA_GROUP_UPLOAD) {
            fuzz_groups_upload(groups);
        }
        for (size_t turn = 0; turn <= FUZZ_SITES; turn++) {
            take(groups, turn % FUZZ_SITES, fuzz_attempt_get()->requests[step][turn % FUZZ_SITES],
                 is_trusted);
        }
    }
}

static bool recover(const fa_groups *groups, fa_unmasked_group *unmasked)
{
    const fuzz_attempt *honest = fuzz_attempt_get();
    if (groups->group_count == 0 || groups->groups[0]->phase < FA_GROUP_SUMMING ||
        groups->groups[0]->phase == FA_GROUP_FAILED) {
        return false;
    }
    fa_error err = {0};
    bool is_recovered =
        fa_secrets_recover(groups->groups[0], &honest->basis, honest->check_sum, unmasked, &err);
    if (!is_recovered) {
        fuzz_check_refusal(&err);
    }
    return is_recovered;
}

static const fa_unmasked_group *honest_masks(void)
{
    static fa_groups groups;
    static fa_unmasked_group unmasked;
    if (groups.group_count == 0) {
        fuzz_groups_init(&groups);
        play(&groups, 0, FUZZ_STEPS, true);
        fuzz_require(recover(&groups, &unmasked), "an honest attempt has a sum");
    }
    return &unmasked;
}

/* Returns whether the group has a sum, and clears the round. */
static bool finish(fa_groups *groups)
{
    const fa_unmasked_group *honest = honest_masks();
    fa_unmasked_group unmasked = {0};
    bool has_sum = recover(groups, &unmasked);
    bool is_right =
        unmasked.mask_count == honest->mask_count && unmasked.total_weight == honest->total_weight;
    for (size_t i = 0; has_sum && is_right && i < honest->mask_count; i++) {
        is_right = memcmp(&unmasked.masks[i].key, &honest->masks[i].key, sizeof(fa_secret)) == 0 &&
                   unmasked.masks[i].subtract == honest->masks[i].subtract;
    }
    fuzz_require(!has_sum || is_right, "a group has the right sum, or none");
    fa_secrets_clear(&unmasked);
    fa_group_summaries summaries = {0};
    fa_group_summaries_make(&summaries, groups);
    fa_group_summaries_clear(&summaries);
    fa_groups_clear(groups);
    return has_sum;
}

static void test_request(size_t step, size_t site, ProtobufCBinaryData forged)
{
    fa_groups groups;
    fuzz_groups_init(&groups);
    play(&groups, 0, step, true);
    bool is_taken = take(&groups, site, forged, false);
    play(&groups, step, FUZZ_STEPS, !is_taken);
    fuzz_require(finish(&groups) || is_taken, "a refused request changes nothing");
}

static void test_record(ProtobufCBinaryData forged)
{
    fa_group_record *record = fedagg__store__group__unpack(NULL, forged.len, forged.data);
    if (!record) {
        return;
    }
    fa_groups groups;
    fuzz_groups_init(&groups);
    fa_group group;
    fa_error err = {0};
    fa_groups_event restore = {FA_GROUPS_RESTORE_GROUP, .group = &group};
    if (fa_group_record_view(record, &group, &err) &&
        fa_groups_step(&groups, &restore, &err).verdict != FA_GROUPS_REFUSE &&
        fa_secure_check_stored(&group, &err)) {
        fuzz_groups_send(&groups, (fa_groups_event){FA_GROUPS_TICK});
        play(&groups, 0, FUZZ_STEPS, false);
        finish(&groups);
    } else {
        fuzz_check_refusal(&err);
        fa_groups_clear(&groups);
    }
    free(group.members);
    fa_group_record_free(record);
}

static bool read_adverts(size_t site, const Fedagg__V1__Adverts *wire, fa_error *err)
{
    const fuzz_attempt *honest = fuzz_attempt_get();
    fa_advert adverts[FA_GROUP_MAX];
    size_t own;
    if (!fa_adverts_from_wire(wire, adverts, err) ||
        !fa_site_check_adverts(&honest->setups[site], &honest->adverts[site], adverts, wire->n_adverts, &own,
                               err)) {
        return false;
    }
    for (size_t i = 0; i < wire->n_adverts; i++) {
        size_t index = (size_t)(*adverts[i].name - 'a');
        const fa_sha256 *context = &honest->setups[site].context;
        fa_sha256 hashes[2];
        fuzz_require(index < FUZZ_SITES && fa_hash_adverts(context, &adverts[i], 1, &hashes[0], err) &&
                         fa_hash_adverts(context, &honest->adverts[index], 1, &hashes[1], err) &&
                         fa_sha256_equal(&hashes[0], &hashes[1]),
                     "a pinned site accepts only the adverts that its peers made");
    }
    return true;
}

static bool check_list(const fa_site_list *list, fa_error *err)
{
    static const fa_site_list all = {{0, 1, 2, 3, 4}, FUZZ_SITES};
    bool is_sound = fa_site_check_list(list, "sites", &all, "adverts", FA_GROUP_MIN, err);
    fuzz_require(!is_sound || list->count <= FUZZ_SITES, "a list has each site at most once");
    return is_sound;
}

static bool read_answer(size_t site, const Fedagg__V1__SecureResponse *answer, fa_error *err)
{
    fa_sealed_list sealed;
    fa_site_list survivors;
    fa_signature_list signatures;
    switch (answer->answer_case) {
    case FEDAGG__V1__SECURE_RESPONSE__ANSWER_ADVERTS:
        return read_adverts(site, answer->adverts, err);
    case FEDAGG__V1__SECURE_RESPONSE__ANSWER_SHARES:
        return fa_sealed_from_wire(answer->shares, &sealed, err) && check_list(&sealed.sites, err);
    case FEDAGG__V1__SECURE_RESPONSE__ANSWER_SURVIVORS:
        return fa_survivors_from_wire(answer->survivors, &survivors, err) && check_list(&survivors, err);
    case FEDAGG__V1__SECURE_RESPONSE__ANSWER_CONFIRMATIONS:
        return fa_confirmations_from_wire(answer->confirmations, &signatures, err) &&
               check_list(&signatures.sites, err);
    default:
        return true;
    }
}

static void test_answer(size_t site, ProtobufCBinaryData forged)
{
    Fedagg__V1__SecureResponse *answer = fedagg__v1__secure_response__unpack(NULL, forged.len, forged.data);
    fa_error err = {0};
    if (answer && !read_answer(site, answer, &err)) {
        fuzz_check_refusal(&err);
    }
    fedagg__v1__secure_response__free_unpacked(answer, NULL);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const fuzz_attempt *honest = fuzz_attempt_get();
    fuzz_input input = {data, size};
    size_t test = fuzz_take_byte(&input) % 3;
    size_t step = fuzz_take_byte(&input) % FUZZ_STEPS;
    size_t site = fuzz_take_byte(&input) % FUZZ_SITES;
    const ProtobufCBinaryData originals[] = {honest->requests[step][site], honest->answers[step][site],
                                             honest->records[step]};
    ProtobufCBinaryData forged = forge(originals[test], input);
    if (test == 0) {
        test_request(step, site, forged);
    } else if (test == 1) {
        test_answer(site, forged);
    } else {
        test_record(forged);
    }
    free(forged.data);
    return 0;
}
