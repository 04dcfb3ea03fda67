#include "server/run/secure/message.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/text.h"
#include "secure/context.h"

/* An advert as it is kept. Its signature follows. */
typedef struct {
    fa_signing_key signing_key;
    fa_x25519_public share_key, mask_key;
    uint8_t weight[sizeof(double)];
    fa_sha256 seed_hash;
} kept_advert;

/* ---- Reading a request */

static bool append(fa_group_message *bytes, const void *data, size_t size, fa_error *err)
{
    uint8_t *longer = realloc(bytes->data, bytes->size + size);
    if (!longer) {
        return fa_fail_memory(err);
    }
    memcpy(longer + bytes->size, data, size);
    *bytes = (fa_group_message){longer, bytes->size + size};
    return true;
}

static bool append_field(fa_secure_message *message, const char *name, ProtobufCBinaryData field, size_t size,
                         fa_error *err)
{
    return field.len == size
               ? append(&message->bytes, field.data, size, err)
               : fa_fail(err, FA_MALFORMED, "expected a %s of %zu bytes, got %zu", name, size, field.len);
}

static bool append_signature(fa_secure_message *message, ProtobufCBinaryData field, fa_error *err)
{
    fa_signature signature;
    return fa_signature_set(&signature, field.data, field.len, err) &&
           append(&message->bytes, signature.bytes, signature.size, err);
}

static bool read_advert(fa_secure_message *message, const Fedagg__V1__Advert *advert, fa_error *err)
{
    if (strcmp(advert->client, message->client) != 0) {
        return fa_fail(err, FA_BAD_NAME, "the advert of '%s' has another name in it", message->client);
    }
    return append_field(message, "signing key", advert->signing_key, sizeof(fa_signing_key), err) &&
           append_field(message, "share key", advert->share_key, sizeof(fa_x25519_public), err) &&
           append_field(message, "mask key", advert->mask_key, sizeof(fa_x25519_public), err) &&
           append(&message->bytes, &advert->weight, sizeof advert->weight, err) &&
           append_field(message, "seed hash", advert->seed_hash, sizeof(fa_sha256), err) &&
           append_signature(message, advert->signature, err);
}

static bool read_shares(fa_secure_message *message, Fedagg__V1__IndexedBytes *const *shares, size_t count,
                        size_t size, fa_site_list *owners, fa_error *err)
{
    for (size_t i = 0; i < count; i++) {
        uint32_t index = shares[i]->index;
        if (index >= FA_GROUP_MAX || (i > 0 && index <= shares[i - 1]->index)) {
            return fa_fail(err, FA_MALFORMED, "the indices of shares must ascend, and be below %d",
                           FA_GROUP_MAX);
        }
        if (!append_field(message, "share", shares[i]->value, size, err)) {
            return false;
        }
        owners->indices[owners->count++] = (uint8_t)index;
    }
    return true;
}

static bool read_ready(fa_secure_message *message, const Fedagg__V1__Ready *ready, fa_error *err)
{
    if (ready->round_context.len != sizeof message->round_context) {
        return fa_fail(err, FA_MALFORMED, "expected a round context of %zu bytes, got %zu",
                       sizeof message->round_context, ready->round_context.len);
    }
    message->kind = FA_GROUPS_READY;
    message->ready_id = ready->ready_id;
    memcpy(message->round_context.bytes, ready->round_context.data, sizeof message->round_context);
    return true;
}

static bool read_step(fa_secure_message *message, const Fedagg__V1__SecureRequest *request, fa_error *err)
{
    switch (request->step_case) {
    case FEDAGG__V1__SECURE_REQUEST__STEP_READY:
        return read_ready(message, request->ready, err);
    case FEDAGG__V1__SECURE_REQUEST__STEP_ADVERT:
        message->phase = FA_GROUP_ADVERTISE;
        return read_advert(message, request->advert, err);
    case FEDAGG__V1__SECURE_REQUEST__STEP_SHARE:
        message->phase = FA_GROUP_SHARE;
        return read_shares(message, request->share->shares, request->share->n_shares, FA_SEALED_BYTES,
                           &message->recipients, err);
    case FEDAGG__V1__SECURE_REQUEST__STEP_UPLOADED:
        message->phase = FA_GROUP_UPLOAD;
        return true;
    case FEDAGG__V1__SECURE_REQUEST__STEP_CONFIRM:
        message->phase = FA_GROUP_CONFIRM;
        return append_signature(message, request->confirm, err);
    case FEDAGG__V1__SECURE_REQUEST__STEP_UNMASK:
        message->phase = FA_GROUP_UNMASK;
        return read_shares(message, request->unmask->seeds, request->unmask->n_seeds, FA_SECRET_BYTES,
                           &message->seeds, err) &&
               read_shares(message, request->unmask->mask_keys, request->unmask->n_mask_keys, FA_SECRET_BYTES,
                           &message->mask_keys, err);
    case FEDAGG__V1__SECURE_REQUEST__STEP_LEAVE:
        message->kind = FA_GROUPS_LEAVE;
        snprintf(message->reason, sizeof message->reason, "%s", request->leave);
        fa_text_scrub(message->reason);
        return true;
    default:
        return fa_fail(err, FA_MALFORMED, "the request has no step that this server knows");
    }
}

bool fa_secure_message_read(fa_secure_message *message, const Fedagg__V1__SecureRequest *request,
                            const char *client, fa_error *err)
{
    *message =
        (fa_secure_message){.kind = FA_GROUPS_MESSAGE, .round = request->round, .attempt = request->attempt};
    snprintf(message->client, sizeof message->client, "%s", client);
    return fa_check_client_name(client, err) &&
           (request->round > 0 || fa_fail(err, FA_MALFORMED, "the request must name its round")) &&
           read_step(message, request, err);
}

void fa_secure_message_clear(fa_secure_message *message)
{
    free(message->bytes.data);
    message->bytes = (fa_group_message){0};
}

/* ---- Reading what a group keeps */

static fa_advert advert_of(const char *name, fa_group_message bytes)
{
    const kept_advert *kept = (const kept_advert *)bytes.data;
    fa_advert advert = {name,
                        kept->signing_key,
                        kept->share_key,
                        kept->mask_key,
                        .seed_hash = kept->seed_hash,
                        .signature.size = bytes.size - sizeof *kept};
    memcpy(&advert.weight, kept->weight, sizeof advert.weight);
    memcpy(advert.signature.bytes, kept + 1, advert.signature.size);
    return advert;
}

fa_advert fa_member_advert(const fa_group_member *member)
{
    return advert_of(member->name, member->messages[FA_GROUP_ADVERTISE]);
}

Fedagg__V1__Advert fa_member_advert_message(const fa_group_member *member)
{
    fa_group_message bytes = member->messages[FA_GROUP_ADVERTISE];
    kept_advert *kept = (kept_advert *)bytes.data;
    Fedagg__V1__Advert advert = FEDAGG__V1__ADVERT__INIT;
    advert.client = (char *)member->name;
    advert.signing_key = (ProtobufCBinaryData){sizeof kept->signing_key, kept->signing_key.bytes};
    advert.share_key = (ProtobufCBinaryData){sizeof kept->share_key, kept->share_key.bytes};
    advert.mask_key = (ProtobufCBinaryData){sizeof kept->mask_key, kept->mask_key.bytes};
    memcpy(&advert.weight, kept->weight, sizeof advert.weight);
    advert.seed_hash = (ProtobufCBinaryData){sizeof kept->seed_hash, kept->seed_hash.bytes};
    advert.signature = (ProtobufCBinaryData){bytes.size - sizeof *kept, bytes.data + sizeof *kept};
    return advert;
}

fa_site_list fa_group_indices(const fa_group *group, fa_group_phase phase)
{
    fa_site_list list = {0};
    uint8_t index = 0;
    for (const fa_group_member *member = group->members; member < group->members + group->member_count;
         member++) {
        if (member->answered[phase]) {
            list.indices[list.count++] = index;
        }
        index += member->answered[FA_GROUP_ADVERTISE];
    }
    return list;
}

bool fa_group_lists_read(fa_group_lists *lists, const fa_group *group, const fa_secure_basis *basis,
                         fa_error *err)
{
    const fa_group_member *advertisers[FA_GROUP_MAX];
    size_t count = fa_group_answers(group, FA_GROUP_ADVERTISE, advertisers);
    for (size_t i = 0; i < count; i++) {
        lists->adverts[i] = fa_member_advert(advertisers[i]);
    }
    lists->sharers = fa_group_indices(group, FA_GROUP_SHARE);
    lists->survivors = fa_group_indices(group, FA_GROUP_UPLOAD);
    fa_sha256 adverts_hash;
    return fa_hash_attempt(&basis->round_context, group->number, group->attempt, &lists->context, err) &&
           fa_hash_adverts(&lists->context, lists->adverts, count, &adverts_hash, err) &&
           fa_hash_sharers(&adverts_hash, &lists->sharers, &lists->sharers_hash, err);
}

/* ---- Checking against the group */

static bool check_advert(const fa_secure_message *message, const fa_group *group,
                         const fa_secure_basis *basis, fa_error *err)
{
    fa_advert advert = advert_of(message->client, message->bytes);
    fa_sha256 context;
    if (!fa_hash_attempt(&basis->round_context, group->number, group->attempt, &context, err) ||
        !fa_advert_check(&advert, &context, &basis->terms, err)) {
        return false;
    }
    const fa_group_member *earlier[FA_GROUP_MAX];
    for (size_t i = fa_group_answers(group, FA_GROUP_ADVERTISE, earlier); i-- > 0;) {
        fa_advert other = fa_member_advert(earlier[i]);
        if (fa_adverts_overlap(&advert, &other)) {
            return fa_fail(err, FA_MALFORMED, "'%s' advertises a key that another site of its group has",
                           message->client);
        }
    }
    return true;
}

/* Whether `list` has exactly the sites of `all` that are not in `except`. */
static bool is_difference(const fa_site_list *list, const fa_site_list *all, const fa_site_list *except)
{
    fa_site_list wanted = {0};
    for (size_t i = 0; i < all->count; i++) {
        if (!fa_site_list_has(except, all->indices[i])) {
            wanted.indices[wanted.count++] = all->indices[i];
        }
    }
    return list->count == wanted.count && memcmp(list->indices, wanted.indices, wanted.count) == 0;
}

static bool check_sealed(const fa_secure_message *message, const fa_group *group, fa_error *err)
{
    fa_site_list advertisers = fa_group_indices(group, FA_GROUP_ADVERTISE);
    fa_site_list own = {{(uint8_t)fa_group_find(group, message->client)->index}, 1};
    return is_difference(&message->recipients, &advertisers, &own) ||
           fa_fail(err, FA_MALFORMED, "expected one sealed share for each of the %zu other adverts",
                   advertisers.count - 1);
}

static bool check_confirmation(const fa_secure_message *message, const fa_group *group,
                               const fa_secure_basis *basis, fa_error *err)
{
    fa_group_lists lists;
    fa_sha256 hash;
    fa_signature signature;
    return (fa_group_lists_read(&lists, group, basis, err) &&
            fa_hash_confirmation(&lists.sharers_hash, &lists.survivors, &hash, err) &&
            fa_signature_set(&signature, message->bytes.data, message->bytes.size, err) &&
            fa_signature_check(&lists.adverts[fa_group_find(group, message->client)->index].signing_key,
                               &hash, &signature, err)) ||
           fa_fail_within(err, "the confirmation of '%s'", message->client);
}

static bool check_revealed(const fa_secure_message *message, const fa_group *group, fa_error *err)
{
    fa_site_list sharers = fa_group_indices(group, FA_GROUP_SHARE);
    fa_site_list survivors = fa_group_indices(group, FA_GROUP_UPLOAD);
    return (is_difference(&message->seeds, &survivors, &(fa_site_list){0}) &&
            is_difference(&message->mask_keys, &sharers, &survivors)) ||
           fa_fail(err, FA_MALFORMED,
                   "expected a share of the seed of each of the %zu survivors, and of the mask key of each "
                   "of the %zu other sharers",
                   survivors.count, sharers.count - survivors.count);
}

/* The groups keep a message only under these conditions, and otherwise answer it without reading it. */
static bool would_keep(const fa_group *group, const fa_secure_message *message)
{
    if (message->kind != FA_GROUPS_MESSAGE || !group || group->attempt != message->attempt ||
        group->phase != message->phase) {
        return false;
    }
    const fa_group_member *member = fa_group_find(group, message->client);
    return !member->has_dropped && !member->answered[message->phase];
}

bool fa_secure_message_check(const fa_secure_message *message, const fa_groups *groups,
                             const fa_secure_basis *basis, fa_error *err)
{
    const fa_group *group = fa_groups_of(groups, message->client);
    if (!would_keep(group, message)) {
        return true;
    }
    switch (message->phase) {
    case FA_GROUP_ADVERTISE:
        return check_advert(message, group, basis, err);
    case FA_GROUP_SHARE:
        return check_sealed(message, group, err);
    case FA_GROUP_CONFIRM:
        return check_confirmation(message, group, basis, err);
    case FA_GROUP_UNMASK:
        return check_revealed(message, group, err);
    default:
        return true;
    }
}

static bool has_size(const fa_group *group, fa_group_phase phase, size_t least, size_t most)
{
    const fa_group_member *members[FA_GROUP_MAX];
    bool fits = true;
    for (size_t i = fa_group_answers(group, phase, members); i-- > 0;) {
        fits &= members[i]->messages[phase].size >= least && members[i]->messages[phase].size <= most;
    }
    return fits;
}

bool fa_secure_check_stored(const fa_group *group, fa_error *err)
{
    size_t sealed = (fa_group_answers(group, FA_GROUP_ADVERTISE, NULL) - 1) * FA_SEALED_BYTES;
    size_t revealed = fa_group_answers(group, FA_GROUP_SHARE, NULL) * FA_SECRET_BYTES;
    bool fits = has_size(group, FA_GROUP_ADVERTISE, sizeof(kept_advert) + 1,
                         sizeof(kept_advert) + FA_MAX_SIGNATURE) &&
                (group->phase > FA_GROUP_UPLOAD || has_size(group, FA_GROUP_SHARE, sealed, sealed)) &&
                has_size(group, FA_GROUP_CONFIRM, 1, FA_MAX_SIGNATURE) &&
                has_size(group, FA_GROUP_UNMASK, revealed, revealed);
    return fits || group->phase == FA_GROUP_FAILED ||
           fa_fail(err, FA_CORRUPT, "it is corrupt: a message of group %" PRIu64 " has the wrong size",
                   group->number);
}
