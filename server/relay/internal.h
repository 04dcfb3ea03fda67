/* The inside of a relay, for the files of this folder. Only the upstream worker calls these functions, unless
 * a comment says otherwise. The service owns the relay, and frees it after the run. */
#pragma once

#include "server/relay/parent.h"
#include "server/relay/relay.h"
#include "server/relay/upstream_source.h"
#include "server/run/operations.h"
#include "server/run/publisher.h"

/* What the relay last heard from its parent, and which round's sum it may have sent (`sealed_round`). */
typedef Fedagg__Store__Standing fa_stored_schedule;

/* What has happened to the current round's sum. It is all zeros until the sum is sent. */
typedef struct {
    fa_sum_fate fate;
    bool was_sent_before; /* The run may have sent it before it was last loaded, and with other bytes. */
    bool needs_place;     /* The parent refused it because the relay is not in its cohort. */
    uint64_t retry_at;
    uint64_t backoff; /* This was the pause after the last refusal. */
} fa_delivery;

typedef struct {
    fa_run_slot *slot; /* Only the upstream worker changes it. */
    fa_host *host;
    const fa_upstream_options *options;
    bool insecure;
    fa_topology run_topology;

    /* The descriptors in `parent` wake this worker, because it also waits inside calls to the parent. */
    fa_worker worker;
    fa_queue first_models; /* of fa_model_request */

    /* The upstream worker writes these under its monitor, and other threads read them under it. */
    fa_parent parent;       /* Other threads read only its client's address and name, and its descriptors. */
    json_t *local_patterns; /* This list is replaced, and never changed. */
    fa_public_options optimizer; /* These are the parent's settings that describe the root's optimiser. */
    const char *state;
    fa_error trouble; /* This is about the parent as a whole. */
    fa_error refusal; /* This is about the current round's sum. */
    uint64_t troubled_since;

    /* Once the upstream worker has started, no other thread uses these. */
    fa_stored_schedule *schedule;
    bool is_parent_checked; /* Each failure clears this. */
    bool parent_has_cohort;
    fa_delivery delivery;
} fa_relay;

/* ---- relay.c */

/* Reads the credentials again, because they may have been replaced. */
bool fa_relay_reconnect(fa_relay *relay, fa_error *err);
/* Ends the upstream worker's sleep, or its Wait call. Any thread may call it. */
void fa_relay_wake(fa_relay *relay);
/* Sleeps for that long, or until it is woken. Returns false once it is time to stop. */
bool fa_relay_sleep(fa_relay *relay, uint64_t duration);
/* Whether a call failed only because the worker was woken, or must stop. */
bool fa_relay_was_interrupted(fa_relay *relay, const fa_error *err);
/* Loads the run again, which clients see as a very short restart. If the parent has ended the run in the
 * middle of a round, `erases_round` removes that round's updates. */
bool fa_relay_reload_run(fa_relay *relay, bool erases_round, fa_error *err);

/* ---- topology.c */

/* Stores a copy of the schedule, and puts it in force. This may load the run again. */
bool fa_relay_set_schedule(fa_relay *relay, fa_stored_schedule next, fa_error *err);

/* ---- status.c */

void fa_relay_set_state(fa_relay *relay, const char *state);
/* Copies the optimiser's settings from the parent's status. With NULL, the optimiser is "unknown". */
void fa_relay_note_optimizer(fa_relay *relay, const Fedagg__V1__Status *parent);
/* Sets `trouble` or `refusal`, or clears it with NULL. Each change goes into the log. */
void fa_relay_note_error(fa_relay *relay, fa_error *slot, const fa_error *what);

/* These three are for the topology's table, so any thread may call them. */
bool fa_relay_is_ready(void *context, fa_error *why_not);
json_t *fa_relay_local_patterns(void *context, fa_text_list *patterns, fa_error *err);
void fa_relay_extend_status(void *context, Fedagg__V1__Status *status, fa_status_user *use,
                            void *use_context);

/* ---- worker.c */

void *fa_upstream_worker_main(void *context);

/* ---- join.c */

/* Whether that parent can take the sums of a run with these options. */
bool fa_relay_check_parent(const Fedagg__V1__Status *parent, const fa_run_options *config, fa_error *err);
/* Starts the relay's run at the parent's newest version, if there is one yet. */
bool fa_relay_join(fa_relay *relay, fa_error *err);

/* ---- delivery.c */

bool fa_delivery_is_due(const fa_relay *relay);
/* Sends the round's sum. It succeeds if the parent answers, even with a refusal. */
bool fa_delivery_send(fa_relay *relay, fa_error *err);
/* Finds out what became of the current round's sum, once the parent has published that round. */
bool fa_delivery_conclude(fa_relay *relay, const Fedagg__V1__Status *parent, fa_outcome *outcome,
                          fa_error *err);

/* ---- catch_up.c */

/* Publishes the parent's newest version, which is later than the relay's. */
bool fa_catch_up(fa_relay *relay, const Fedagg__V1__Status *parent, fa_error *err);
