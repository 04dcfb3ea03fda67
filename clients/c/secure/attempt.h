/* Takes a site through the phases of one attempt, from Ready to the outcome. It blocks the thread that is
 * using the client. */
#pragma once

#include "clients/c/secure/delta.h"
#include "secure/signature.h"

/* What all the attempts of one push share. It borrows all that it points to. */
typedef struct {
    fa_client *client;
    const fa_update *update; /* its run, round, weight and metrics are those of the masked push */
    const fa_delta_set *delta;
    const fa_signer *signer;
    fa_secure_terms terms;
    fa_sha256 round_context;
    fa_sha256 round_entry;         /* for the site's record */
    const fa_sha256 *update_entry; /* likewise; NULL unless the site is pinned */
} fa_attempt_plan;

typedef struct {
    Fedagg__V1__Outcome__State state;
    char reason[256];
    bool has_masked;  /* so the site cannot upload in this round again */
    bool has_receipt; /* which is then the client's last */
    /* The server cannot check a sealed share, so one that is damaged costs the site only this round. */
    bool has_damaged_share;
} fa_attempt_result;

/* Succeeds if the server gave an outcome, or if a share was damaged. Without an outcome, it first tells the
 * server that the site is leaving. */
bool fa_attempt_run(const fa_attempt_plan *plan, fa_attempt_result *result, fa_error *err);
