/* The privacy budget that a run has spent: a count of charges, one for each time that noise is drawn.
 *
 * It is kept apart from the versions and their history, so nothing that takes those back can refund it. Its
 * file is replaced whole and never appended to, since a log that had lost its last charge would look like one
 * that a crash had cut short. So any damage is noticed. Only the thread that publishes may charge it. */
#pragma once

#include <stdatomic.h>

#include "fedagg/v1/fedagg.pb-c.h"
#include "server/aggregate/privacy/options.h"
#include "server/store/state.h"

/* In a run that is not private it has no file, charges nothing and limits nothing. */
typedef struct {
    const fa_privacy_options *options;
    const fa_state *state;
    uint64_t affordable;      /* charges, in the whole run */
    _Atomic uint64_t charges; /* any thread may read it */
    uint64_t paid_version;    /* the last that this process has charged for */
} fa_account;

/* Creates a new run's file. Call it after the manifest is written and before version 0 is. */
bool fa_account_create(const fa_privacy_options *options, const fa_state *state, fa_error *err);

/* Fails if the file is missing or damaged, or has fewer charges than the `recorded` ones of the history. */
bool fa_account_load(fa_account *account, const fa_privacy_options *options, const fa_state *state,
                     uint64_t recorded, fa_error *err);

/* Pays, durably, for one draw of that version's noise. Asking again for the same version costs nothing more,
 * until a restart. Fails with FA_LIMIT_EXCEEDED if the budget is spent. */
bool fa_account_charge(fa_account *account, uint64_t version, fa_error *err);

uint64_t fa_account_rounds_left(const fa_account *account); /* UINT64_MAX if the run is not private */
double fa_account_epsilon(const fa_account *account);

/* An account with nothing spent and no file, for a run that has not begun. */
void fa_account_init(fa_account *account, const fa_privacy_options *options);

/* Fills in `message` and returns it, or returns NULL if the run is not private. */
Fedagg__V1__Privacy *fa_account_describe(const fa_account *account, double clip_norm,
                                         Fedagg__V1__Privacy *message);
