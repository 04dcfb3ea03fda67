/* Decides how much of the status and the history each caller may see. It keeps no state, so any thread may
 * call it while it holds the slot.
 *
 * For a private run each message is built anew from the fields that are known to be safe, so a field that is
 * added later stays hidden until it is listed here. In any other run, an enrolled site gets everything but
 * the other sites' names and their own figures. */
#pragma once

#include "server/api/service.h"

typedef enum {
    FA_SEES_PUBLIC,     /* nothing that depends on other clients' data without noise */
    FA_SEES_AGGREGATES, /* nothing that is one other client's own */
    FA_SEES_ALL,
} fa_clearance_level;

typedef struct {
    fa_clearance_level level;
    char site[FA_MAX_CLIENT_NAME + 1]; /* the enrolled caller, who always sees its own records; or empty */
} fa_clearance;

/* In a private run a wrong token fails with FA_UNAUTHENTICATED, so that a typing mistake is not taken for a
 * run with no metrics. The slot is NULL while the run is being changed. */
bool fa_clearance_of(const fa_service *service, const fa_run_slot *slot, const char *bearer,
                     fa_clearance *clearance, fa_error *err);

/* The same for a call, whose caller may be known by a certificate. */
bool fa_clearance_of_call(const fa_service *service, const fa_run_slot *slot, const fa_call *call,
                          fa_clearance *clearance, fa_error *err);

/* Like fa_service_status, but without what the caller may not see. */
void fa_disclose_status(const fa_service *service, const fa_run_slot *slot, fa_clearance clearance,
                        fa_status_user *use, void *context);

/* Sends as much of a row of the history as may be seen. Returns whether that was anything. */
bool fa_disclose_row(fa_call *call, fa_clearance clearance, const Fedagg__V1__HistoryResponse *row);
