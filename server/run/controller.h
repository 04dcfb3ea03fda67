/* The controller keeps the run's controls, which are all that admins have changed, and carries out commands.
 * Only the thread that commits commands calls it: the fold worker, unless the topology has its own. Other
 * threads may read `controls` while they hold the run's lock. */
#pragma once

#include "server/run/command.h"

/* A rollback, from when its command is checked until its version has been published. */
typedef struct {
    fa_version *restored;      /* The older version, or NULL if no rollback is under way. */
    fa_model *model;           /* That version's values. */
    fa_admin_command *command; /* This is NULL once the command has been answered. */
} fa_rollback;

typedef struct {
    fa_run_options configured; /* The run's options without the admins' changes. */
    fa_controls *controls;
    bool file_differs; /* The file may have a change that no longer applies, or one that failed. */
    fa_rollback rollback;
} fa_controller;

/* ---- controller.c. A start calls the first three in this order. */

/* Applies the stored controls to the run's options, once the newest version is known. */
bool fa_controller_load(fa_run *run, fa_error *err);
/* Applies them to the open round, once that has been recovered. */
void fa_controller_recover(fa_run *run);
/* Logs them, and corrects the file before the round can change. */
bool fa_controller_resume(fa_run *run, fa_error *err);
/* Makes the file agree with the controls in force. Call it before anything relies on the file. */
bool fa_controller_mend_file(fa_run *run, fa_error *err);
void fa_controller_clear(fa_controller *controller);
/* Records the command in the audit log, stores its controls, and puts them in force. */
bool fa_controller_commit(fa_run *run, fa_admin_command *command, fa_error *err);

/* Checks options as a start would. */
bool fa_controller_check(const fa_run *run, const fa_run_options *wanted, fa_error *err);
/* These two need the lock once the threads have started. The first checks that the round may close with only
 * the updates that it has. The second, in adjust.c, checks that its updates and cohort allow those options.
 */
bool fa_controller_check_early_close(const fa_run *run, fa_error *err);
bool fa_controller_check_open_round(const fa_run *run, const fa_run_options *wanted, fa_error *err);

/* ---- commands.c */

/* Pauses the round for the next command. Returns false if that must wait until the round is published. */
bool fa_admin_can_begin(fa_run *run);
/* Judges the command, carries it out on the local disk, and answers it. */
void fa_admin_apply(fa_run *run, fa_admin_command *command);
/* Gives the command its name for the audit log, and a copy of the controls that it asks for. */
bool fa_admin_propose(fa_admin_command *command, const char *action, const fa_controls *controls,
                      fa_error *err);

/* ---- adjust.c and rollback_source.c. The first two judge their kind of command. */

bool fa_admin_adjust(fa_run *run, fa_admin_command *command, fa_error *err);
bool fa_admin_roll_back(fa_run *run, fa_admin_command *command, fa_error *err);
/* If this succeeds, the command is answered after the first attempt to publish its version. */
bool fa_rollback_begin(fa_run *run, fa_admin_command *command, fa_error *err);
void fa_rollback_clear(fa_rollback *rollback);
