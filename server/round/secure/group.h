/* One group of a secure round: its members, and how far each has come through the phases.
 *
 *     advertise -> share -> upload -> confirm -> unmask -> summing -> summed
 *
 * Any phase may lead to `failed`. The group keeps each member's messages as bytes, and never looks inside
 * them. The round's fa_groups owns it, and only fa_groups_step changes it, so the same lock covers both. */
#pragma once

#include "secure/protocol.h"
#include "server/model/update_meta.h"

enum {
    FA_GROUP_ATTEMPTS = 5, /* after so many, its sites are left out of the round */
    FA_GROUP_REASON = 256, /* bytes, with the terminator */
};

/* These numbers are stored. */
typedef enum {
    FA_GROUP_ADVERTISE,
    FA_GROUP_SHARE,
    FA_GROUP_UPLOAD,
    FA_GROUP_CONFIRM,
    FA_GROUP_UNMASK,
    FA_GROUP_SUMMING, /* the daemon is removing the masks */
    FA_GROUP_SUMMED,
    FA_GROUP_FAILED,
} fa_group_phase;

enum {
    FA_GROUP_STEPS = FA_GROUP_UNMASK + 1 /* the phases in which members answer */
};

typedef struct {
    uint8_t *data;
    size_t size;
} fa_group_message;

typedef struct {
    char name[FA_MAX_CLIENT_NAME + 1];
    uint64_t ready_id;
    bool has_dropped; /* it left, or missed a deadline. If it had uploaded, it is a survivor all the same. */
    bool answered[FA_GROUP_STEPS];
    /* Upload has no message. The sealed shares are freed when Upload ends. */
    fa_group_message messages[FA_GROUP_STEPS];

    /* The rest need not be stored. */
    uint32_t index;  /* its advert's position, once Advertise has ended */
    bool is_storing; /* its upload has been submitted, and is not yet stored or lost */
    bool is_awaited; /* the attempt failed without its fault, and it is not yet ready again */
    uint64_t uploaded_bytes;
} fa_group_member;

typedef struct {
    uint64_t number, attempt, attempts;
    fa_group_phase phase;
    bool may_retry;   /* it failed before Upload, so the next group to form takes over its number */
    uint64_t elapsed; /* the round's clock at its last change */
    char reason[FA_GROUP_REASON]; /* why it failed */
    size_t member_count;
    fa_group_member *members; /* sorted by name */

    /* The rest need not be stored. */
    uint64_t threshold;                 /* 0 until Advertise has ended */
    uint64_t revision, stored_revision; /* each change of phase is a new revision */
    uint64_t began_at;                  /* when its members could learn of this phase */
} fa_group;

static inline bool fa_group_has_ended(const fa_group *group)
{
    return group->phase >= FA_GROUP_SUMMED;
}

static inline bool fa_group_is_stored(const fa_group *group)
{
    return group->stored_revision == group->revision;
}

/* Returns NULL if no member has that name. */
fa_group_member *fa_group_find(const fa_group *group, const char *name);
/* Returns how many members have answered in that phase: the advertisers, the sharers, the survivors, and so
 * on. Unless `members` is NULL, it has room for FA_GROUP_MAX, and gets them in the order of their indices.
 */
size_t fa_group_answers(const fa_group *group, fa_group_phase phase, const fa_group_member **members);
/* As GroupSummary.phase has it. */
const char *fa_group_phase_name(fa_group_phase phase);
/* Returns how many members have dropped out, and puts the first `most` of their names in `names`. */
size_t fa_group_dropouts(const fa_group *group, const char **names, size_t most);
