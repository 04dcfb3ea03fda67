/* The parts of a run that carry out an admin's commands. internal.h includes this. */
#pragma once

#include "server/run/command.h"

/* A rollback, from when its command is checked until its version has been published. */
typedef struct {
    fa_version *restored;      /* The older version, or NULL if no rollback is under way. */
    fa_model *model;           /* That version's values. */
    fa_admin_command *command; /* This is NULL once the command has been answered. */
} fa_rollback;

/* Only the fold worker changes it, or a replica's cluster worker, and `controls` only with the run's lock. */
typedef struct {
    fa_run_options configured;
    fa_controls *controls;
    bool file_differs; /* it may say what has lapsed, or what a failed order wanted */
    fa_rollback rollback;
} fa_controller;

/* ---- controller.c */

/* Brings the admins' changes into the run's options, once the newest version is known. */
bool fa_controller_load(fa_run *run, fa_error *err);
/* Brings them into the round at hand, once that has been recovered. */
void fa_controller_recover(fa_run *run);
/* Stores what has lapsed, before the round can move. */
bool fa_controller_resume(fa_run *run, fa_error *err);
/* Makes the file agree with what is in force, before anything relies on that. */
bool fa_controller_mend_file(fa_run *run, fa_error *err);
void fa_controller_clear(fa_controller *controller);

/* The checks of a start, on options that an admin wants. */
bool fa_controller_check(const fa_run *run, const fa_run_options *wanted, fa_error *err);
/* Records the order in the audit log; then stores its controls, and puts them in force. */
bool fa_controller_commit(fa_run *run, fa_admin_command *command, fa_error *err);
/* Puts a copy in force, less whatever has lapsed. */
bool fa_controller_adopt(fa_run *run, const fa_controls *controls, fa_error *err);

/* ---- commands.c */

/* Checks an order, and gives it its answer and its controls. It changes nothing, but reads a rollback's
 * source.
 */
bool fa_admin_decide(fa_run *run, fa_admin_command *command, fa_error *err);
bool fa_admin_propose(fa_admin_command *command, const char *action, const fa_controls *controls,
                      fa_error *err);
/* Pauses the round, for the order that is next. Returns false if that has to wait until it is published. */
bool fa_admin_can_begin(fa_run *run);
void fa_admin_apply(fa_run *run, fa_admin_command *command);

/* ---- adjust.c */

bool fa_admin_adjust(fa_run *run, fa_admin_command *command, fa_error *err);

/* ---- rollback_source.c */

bool fa_admin_roll_back(fa_run *run, fa_admin_command *command, fa_error *err);
/* If this succeeds, the command is answered after the first attempt to publish its version. */
bool fa_rollback_begin(fa_run *run, fa_admin_command *command, fa_error *err);
void fa_rollback_clear(fa_rollback *rollback);
