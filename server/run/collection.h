/* A collection decides how a round gets its updates. The plain one leaves that to the round: each client
 * pushes when it likes, and the round closes by its count. Under --secure-aggregation, the sites go through a
 * protocol in groups (run/secure/). The run calls this table, and never asks which collection it has.
 *
 * Every function may be NULL. A collection keeps its own data in the run's `collection_state`. */
#pragma once

#include "server/run/run.h"

typedef struct {
    bool has_groups; /* as in fa_round_rules */

    /* ---- On the thread that loads and frees the run */

    /* Reads the open round's files, before its updates are restored. It writes nothing. */
    bool (*load)(fa_run *run, fa_error *err);
    /* Starts its thread, once the fold worker is running. */
    bool (*start)(fa_run *run, fa_error *err);
    /* The first comes before the run's workers stop, and the second after. Both may follow a failed `load`.
     */
    void (*stop)(fa_run *run);
    void (*clear)(fa_run *run);

    /* ---- On any thread, with the run's lock held */

    /* Checks an update that the round would take, of which so many bytes have come. Gives FA_PROCEED,
     * FA_WAIT, or FA_REFUSE with an error. */
    fa_round_verdict (*admit)(fa_run *run, const fa_update_meta *meta, uint64_t received, fa_error *err);
    /* Sees each event that the round has taken with the verdict FA_PROCEED. It may fail, and so refuse the
     * update, only for FA_EVENT_SUBMIT and FA_EVENT_RESTORE_UPDATE. */
    bool (*observe)(fa_run *run, const fa_round_event *event, fa_error *err);
    /* Completes a task that is about to be sent, and may replace its config. `trains` says whether a client
     * is to train on it. What it adds is valid until the lock is released. */
    bool (*complete_task)(fa_run *run, Fedagg__V1__Task *task, bool trains, fa_error *err);
    /* How many updates the open round has, or has promised to take. */
    uint64_t (*count_promised)(const fa_run *run);
    /* Takes the place of the usual checks of an admin's order to close the open round. */
    bool (*check_close)(const fa_run *run, fa_error *err);
    /* These add to the status, and to the summary of a round that has closed, in the same way. */
    void (*describe_status)(fa_run *run, Fedagg__V1__Status *status);
    void (*describe_round)(fa_run *run, Fedagg__V1__RoundSummary *summary);

    /* ---- On the fold worker */

    /* The round has closed, and the combiner has all its updates. Completes the sums and the tally, before
     * the topology takes the round. It is called again with each attempt to publish. */
    bool (*finish)(fa_run *run, fa_error *err);
} fa_collection;

extern const fa_collection fa_secure_collection;
