/* A topology decides where a run's decisions become durable: on this disk (standalone), in etcd (a cluster),
 * or partly at a parent (a relay). The run calls this table, and never asks which topology it has.
 *
 * The daemon sets the host's `topology` and `topology_context` before a run is loaded, and both outlive the
 * run. run/operations.h has what a topology may do to its run in return. */
#pragma once

#include "server/round/cohort/cohort.h"
#include "server/run/command.h"

/* When rounds open and when the run ends, if that is decided outside the run. */
typedef struct {
    /* Completes the sentence "round 3 is held until ...". It is NULL if the run has no schedule. */
    const char *task_source;
    /* Only this task's round may open. Its values take the place of --set, in every round. */
    fa_release task;
    uint64_t rounds;       /* The last round, or 0 if there is none yet. */
    bool has_ended;        /* The run ends with version `rounds`, even if that is 0. */
    uint64_t closed_round; /* This round closes again as soon as the run is loaded. */
} fa_schedule;

typedef struct fa_topology {
    /* ---- Properties. All are false for a run whose own disk has the last word. */

    bool sends_sums;    /* `take_round` needs the whole sums, because it does not publish from them. */
    bool closes_rounds; /* Only fa_run_close_round closes a round, and the round may open again. */
    bool has_provisional_receipts; /* An update can be lost after its receipt, whatever --durability says. */
    bool checks_journal;           /* It notices updates that the journal has lost, so the run need not. */
    bool may_lack_old_receipts;    /* Only the newest version's receipts are sure to be on this disk. */
    bool copies_cohort;            /* The run's cohort is a copy, which the topology keeps up to date. */

    /* ---- Starting, on the thread that loads the run. Each of these may be NULL. */

    /* Reads the schedule. Without one, the run's own options decide its rounds. The run frees the task, even
     * if this fails. */
    bool (*load_schedule)(fa_run *run, const fa_state *state, fa_schedule *schedule, fa_error *err);
    /* Starts the threads that commit, once the fold worker is running. */
    bool (*start)(fa_run *run, fa_error *err);

    /* ---- Readiness, on any thread. If these are NULL, the run is always ready and current. */

    /* Whether the run may answer clients and admit their updates. The run's lock is held. */
    bool (*admit)(fa_run *run, fa_error *why_not);
    /* See fa_run_is_current and fa_run_make_current. */
    bool (*is_current)(const fa_run *run, uint64_t since);
    void (*make_current)(fa_run *run);

    /* ---- Places, on an event loop. The run's lock is held. */

    /* Answers as fa_cohort_decide does, for the run's cohort. Or it returns FA_UNDECIDED, and raises the
     * slot's `settled` when the same request would get an answer. */
    uint64_t (*request_place)(fa_run *run, fa_cohort *cohort, const fa_place_request *request, fa_error *err);

    /* ---- Committing, on an event loop and without the run's lock. These only queue the work. */

    /* The round has reserved a place for the update. Store it, and then call fa_run_settle_updates. */
    void (*commit_update)(fa_run *run, fa_staged_update *update);
    /* These three end by answering the item's job. */
    void (*commit_command)(fa_run *run, fa_admin_command *command);
    void (*commit_report)(fa_run *run, fa_report *report);
    void (*commit_release)(fa_run *run, fa_release_command *command);

    /* ---- The end of a round, on the fold worker */

    /* The round has closed, and the fold worker has taken all its updates. Publish the next version, or
     * arrange for that to happen later. After a failure, the fold worker calls this again in a second. */
    bool (*take_round)(fa_run *run, fa_error *err);
} fa_topology;

/* Commits to the local disk, and publishes each round itself. Other topologies may copy or call its slots. */
extern const fa_topology fa_standalone;

/* Gives a topology's functions the host's `topology_context`. */
void *fa_run_topology_context(const fa_run *run);
