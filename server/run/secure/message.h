/* A site's message in the secure protocol: it is read from a request, checked against the site's group, and
 * kept there as bytes, from which the other sites' answers are built. These functions keep no state. Hold the
 * run's lock while one of them reads a group that can change. */
#pragma once

#include "fedagg/v1/fedagg.pb-c.h"
#include "secure/advert.h"
#include "server/round/secure/groups.h"

typedef struct {
    fa_groups_event_kind kind; /* READY, MESSAGE or LEAVE */
    fa_group_phase phase;      /* of a MESSAGE */
    char client[FA_MAX_CLIENT_NAME + 1];
    uint64_t round, attempt;
    uint64_t ready_id;
    fa_sha256 round_context;
    char reason[FA_MAX_LEAVE_REASON + 1];

    /* The message owns these bytes. They are, by phase: an advert without its name; the sealed shares in
     * order; nothing; a signature; and the shares of the seeds, followed by those of the mask keys. */
    fa_group_message bytes;
    fa_site_list recipients, seeds, mask_keys; /* whose those shares are */
} fa_secure_message;

/* Checks all that needs no group. `client` is the name that the caller acts under. Clear the message even if
 * this fails. */
bool fa_secure_message_read(fa_secure_message *message, const Fedagg__V1__SecureRequest *request,
                            const char *client, fa_error *err);
void fa_secure_message_clear(fa_secure_message *message);

/* What a group's signatures and keys depend on. */
typedef struct {
    fa_sha256 round_context;
    fa_secure_terms terms;
} fa_secure_basis;

/* Checks a message against its sender's group, if that would keep it. */
bool fa_secure_message_check(const fa_secure_message *message, const fa_groups *groups,
                             const fa_secure_basis *basis, fa_error *err);
/* Checks the sizes of the messages in a group that has been restored, which the functions below rely on. */
bool fa_secure_check_stored(const fa_group *group, fa_error *err);

/* The parts of a member's advert. They borrow from the member. */
Fedagg__V1__Advert fa_member_advert_message(const fa_group_member *member);
fa_advert fa_member_advert(const fa_group_member *member);
/* The indices of the members that have answered in that phase. Advertise must have ended. */
fa_site_list fa_group_indices(const fa_group *group, fa_group_phase phase);

/* A group's lists and their hashes, once its Upload phase has ended. The adverts borrow its names. */
typedef struct {
    fa_advert adverts[FA_GROUP_MAX];
    fa_site_list sharers, survivors;
    fa_sha256 context, sharers_hash;
} fa_group_lists;

bool fa_group_lists_read(fa_group_lists *lists, const fa_group *group, const fa_secure_basis *basis,
                         fa_error *err);
