/* An admin's orders to a live run. */
#pragma once

#include "server/run/run.h"

enum {
    FA_MAX_BLOCKED = 4096,
    FA_MAX_ROLLBACKS = 4096,
};

/* Leave it alone until its job is done, with `ok` or an error. */
typedef struct fa_order {
    const Fedagg__V1__ControlRequest *request;
    const char *who;
    fa_job *job;

    /* The answer. */
    bool repeated;
    uint64_t round;
    char summary[FA_AUDIT_DETAIL];

    STAILQ_ENTRY(fa_order) link;
} fa_order;

void fa_run_control(fa_run *run, fa_order *order);
