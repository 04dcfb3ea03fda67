/* An admin's command to a loaded run. The call that received it owns it, and gives it to the run on an event
 * loop. The thread that commits commands then fills in the rest. */
#pragma once

#include "server/run/run.h"
#include "server/store/controls.h"

enum {
    FA_MAX_BLOCKED = 4096,
    FA_MAX_ROLLBACKS = 4096,
};

/* Leave it alone until its job is done, with `ok` or an error. */
typedef struct fa_admin_command {
    const Fedagg__V1__ControlRequest *request;
    const char *who;
    fa_job *job;

    uint64_t given_at;

    /* These say what the command changes, unless it is a repeat. */
    const char *action;
    fa_controls *controls;
    bool sets_length, sets_rate;

    /* The answer. */
    bool repeated;
    uint64_t round;
    char summary[FA_AUDIT_DETAIL];

    STAILQ_ENTRY(fa_admin_command) link;
} fa_admin_command;

void fa_run_control(fa_run *run, fa_admin_command *command);
/* For a topology: frees the controls, and ends the job. `why_not` is NULL after success. */
void fa_admin_answer(fa_admin_command *command, const fa_error *why_not);
