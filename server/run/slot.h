/* A slot is the place of one run in the run table. It has the run's options, directory, budget and signals,
 * which exist before there is a model, and then the fa_run itself. It keeps its address while runs follow
 * each other.
 *
 * One thread changes a slot: the table's worker, or a topology's worker if the topology decides which run is
 * served. That thread may read the slot at any time. Any other thread must acquire it from the table first.
 */
#pragma once

#include "server/base/thread.h"
#include "server/ingest/budget.h"
#include "server/round/cohort/roster.h"
#include "server/run/run.h"

#define FA_RUN_IS_CHANGING "the server is changing its run"

typedef enum {
    FA_SLOT_OPEN,     /* anyone may acquire it */
    FA_SLOT_CLOSED,   /* calls are refused, but the HTTP port may still report on it */
    FA_SLOT_CHANGING, /* only the thread that changes it may touch it */
} fa_slot_phase;

struct fa_run_slot {
    fa_host *host;

    /* If a topology loads the run later, this is the error for a call that names a run before then. */
    const char *not_loaded;

    /* These change only while the slot has no holder. */
    const fa_run_options *config;
    fa_state state;   /* if its run id was not promised, read that only after `run` is set */
    fa_roster roster; /* the names in --roster */
    fa_budget *budget;
    struct fa_activity *activity; /* NULL if there is no HTTP port to show it */
    bool is_stopped;              /* an admin has stopped the run, so it is loaded as a finished one */
    bool is_vacant;               /* there is no run, and only an admin can start one */

    /* A holder may see these change, because a client can supply the first model. */
    _Atomic(fa_run *) run;    /* NULL until there is a model */
    atomic_bool has_supplier; /* a client is supplying the model, or has supplied it */
    atomic_bool has_rival;    /* another client with a model has been refused meanwhile */
    atomic_bool is_broken;    /* the run cannot be opened */
    fa_error breakage;        /* why it cannot */

    fa_signal moved;   /* a round closed or opened, a place came free, or the slot was closed */
    fa_signal settled; /* any of those happened, or an update was stored or lost */

    _Atomic fa_slot_phase phase;
    atomic_size_t holders;
    atomic_bool is_evicting; /* the grace period is over, so calls that hold the slot must end */
    fa_monitor drained;      /* wakes the closing thread when the last holder has gone */
};

/* Sets the slot up for the host's own state directory, with no run loaded. Clear it even if this fails. */
bool fa_slot_init(fa_run_slot *slot, fa_host *host, fa_error *err);
/* Frees the run too. Clearing a zeroed slot does nothing. */
void fa_slot_clear(fa_run_slot *slot);

/* These two read any --roster, and check that it has enough names for a round. Clear `roster` even after a
 * failure. */
bool fa_slot_read_roster(const fa_run_options *options, fa_roster *roster, fa_error *err);
bool fa_slot_check_roster(const fa_run_options *config, fa_error *err);

/* ---- For the thread that changes the slot */

/* Refuses new holders, ends the present ones after a grace period, and returns once they have all gone. The
 * caller must have answered every call that waits for the caller's own thread. */
void fa_slot_close(fa_run_slot *slot);
/* Frees the run of a slot that fa_slot_close has closed. A round that has closed is published first. */
void fa_slot_drop_run(fa_run_slot *slot);
/* Turns a closed slot with no run to the directory that the options name, which must exist. After a failure
 * the slot keeps its earlier options and directory. */
bool fa_slot_move(fa_run_slot *slot, const fa_run_options *config, fa_error *err);
/* Gives up the lock on the run's directory. NFS cannot remove a directory while a file in it is open. */
void fa_slot_unlock_directory(fa_run_slot *slot);
/* Closes the slot and frees its run. Calls are then refused until fa_slot_reopen. */
void fa_slot_unload(fa_run_slot *slot);
void fa_slot_reopen(fa_run_slot *slot);

/* ---- For that thread, or for the call that supplies the first model */

/* Loads and starts the run that the slot's directory holds. */
bool fa_slot_load(fa_run_slot *slot, fa_error *err);
/* Marks the run as one that cannot be opened, and leaves it to an admin. */
void fa_slot_break(fa_run_slot *slot, const fa_error *why);

/* ---- For holders */

/* The run table calls this. It fails if the slot's phase is later than `latest`. */
bool fa_slot_enter(fa_run_slot *slot, fa_slot_phase latest);
void fa_slot_release(fa_run_slot *slot); /* accepts NULL */

/* Returns the run, if `run_id` is empty or its id. Fails with FA_WRONG_RUN, FA_NO_MODEL or FA_UNAVAILABLE. */
fa_run *fa_slot_find_run(const fa_run_slot *slot, const char *run_id, fa_error *err);
/* Like fa_run_summarize, but it also answers before there is a model. */
fa_run_summary fa_slot_summarize(const fa_run_slot *slot);

/* Completes a task, and calls `use`, which must not call into the run. The additions are valid only until
 * that returns. The config has the values of --set, then those of the round's release for all clients, then
 * those for this client. A task with a NULL client is not for training, and has only the values of --set. */
typedef void fa_task_user(void *context);
bool fa_slot_give_task(const fa_run_slot *slot, Fedagg__V1__Task *task, const char *client, fa_task_user *use,
                       void *context, fa_error *err);

/* Raises both signals. */
void fa_slot_announce(fa_run_slot *slot);

/* Says whether the run's disk has that many bytes free. */
bool fa_slot_has_free_space(const fa_run_slot *slot, uint64_t bytes, fa_error *why_not);
