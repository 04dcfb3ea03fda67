/* One attempt of a secure group, made by real sites, and the part of a daemon that takes its messages. The
 * last site shares, but leaves before it uploads, so both kinds of share are revealed. The keys differ in
 * each process. */
#pragma once

#include "secure/site.h"
#include "server/run/secure/secrets.h"

enum {
    FUZZ_SITES = 5,
    FUZZ_STEPS = 1 + FA_GROUP_STEPS, /* Ready, and then each phase */
};

/* Each message is packed. It is empty if the site had left by then, or had no answer of that phase. */
typedef struct {
    fa_secure_basis basis;
    fa_site_setup setups[FUZZ_SITES];
    fa_advert adverts[FUZZ_SITES];
    ProtobufCBinaryData requests[FUZZ_STEPS][FUZZ_SITES], answers[FUZZ_STEPS][FUZZ_SITES];
    ProtobufCBinaryData records[FUZZ_STEPS]; /* the group as it was stored after each step */
    uint64_t check_sum;
} fuzz_attempt;

/* It is made on first use, and lasts until exit. */
const fuzz_attempt *fuzz_attempt_get(void);

/* A round that gives the attempt its id. */
void fuzz_groups_init(fa_groups *groups);
/* Sends the event, and then reports each changed group as stored. */
fa_groups_actions fuzz_groups_send(fa_groups *groups, fa_groups_event event);
/* Stores the upload of each site but the last, if the group takes it. */
void fuzz_groups_upload(fa_groups *groups);
/* Reads a request as that site's, and returns whether it was taken. It is checked against its group unless it
 * `is_trusted`, which saves time. If it has an answer already, `answer` gets that, for free(). */
bool fuzz_groups_take(fa_groups *groups, size_t site, ProtobufCBinaryData request, bool is_trusted,
                      ProtobufCBinaryData *answer);
