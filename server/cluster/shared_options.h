/* The cluster's options are all the adjustable ones except --keep-versions, which is about one disk. They are
 * in the round's key, as a set in the form of run/options/remembered.h, and every replica's run uses them in
 * place of its own. Only the cluster worker calls these. */
#pragma once

#include "server/cluster/view.h"
#include "server/run/run.h"

typedef struct {
    json_t *newest; /* The view's options, as of `revision`. */
    json_t
        *in_force; /* The run borrows from these. It is the same object as `newest` while they are equal. */
    int64_t revision, deferred_at;
    bool has_proposed; /* etcd has the options that this start was given. */

    /* shared_roster.c: the names that this start read, and those that the slot has now. */
    Fedagg__Cluster__Roster started_roster, loaded_roster;
    fa_error roster_error; /* Why no file had the cluster's names, until `reread_at`. */
    uint64_t reread_at;
} fa_shared_options;

/* Reads the options in the view's round. Call it before the rest, in each step. */
bool fa_shared_refresh(fa_cluster *self, fa_error *err);
/* Whether they have changed in a way that a loaded run cannot follow. */
bool fa_shared_needs_reload(const fa_cluster *self);
/* Gives the configuration for a run that is about to be loaded. No other run may be loaded. */
bool fa_shared_configure(fa_cluster *self, fa_run_options *config, fa_error *err);
/* Puts the view's options and controls in force in the loaded run. */
bool fa_shared_follow(fa_cluster *self, fa_error *err);
/* Writes the options that this start was given to etcd, once, which may end the step. It waits while the
 * round is sealed. It stops the daemon if those options conflict with the cluster's others. */
bool fa_shared_propose(fa_cluster *self, fa_error *err);
/* While the cluster has no run, this replica's options may become its first. Stops the daemon if they cannot.
 */
bool fa_shared_check_first(fa_cluster *self, fa_error *err);
void fa_shared_clear(fa_shared_options *shared);

/* The cluster's options as this start would leave them, and the values for etcd that say so. */
typedef struct {
    json_t *options;
    fa_run_options config;
    Fedagg__Cluster__Rules rules;
    Fedagg__Cluster__Given given;
    uint32_t format; /* the oldest format of the keys that can hold these options */
    bool is_new;     /* this replica has not been started with these before */
} fa_option_change;

/* Clear it even after a failure. */
bool fa_option_change_make(const fa_cluster *self, fa_option_change *change, fa_error *err);
void fa_option_change_clear(fa_option_change *change);
