/* The inside of a relay, for the files of this folder. */
#pragma once

#include "server/base/thread.h"
#include "server/relay/following.h"
#include "server/relay/parent.h"
#include "server/relay/relay.h"

/* A client's first model, on its way to the parent. */
typedef struct {
    const fa_model *model;
    bool takes_roles;
    bool is_taken, is_answered;
    fa_error outcome;
} fa_model_offer;

/* delivery.c: how the sum of the round at hand has fared. Zeroed, it has not been sent. */
typedef struct {
    fa_sum_fate fate;
    bool was_sent_before; /* perhaps, by an earlier process, and with other bytes */
    bool needs_place;     /* in the parent's cohort */
    uint64_t retry_at;
    uint64_t pause; /* after the last refusal */
} fa_delivery;

struct fa_relay {
    fa_service *service;
    fa_host *host;
    const fa_upstream_options *options;
    bool insecure;
    fa_thread upstream_worker;
    int stop, news;       /* event descriptors; stopping is also news */
    struct event *reopen; /* on the main loop */

    fa_monitor monitor;
    bool stopping, is_reopening;
    fa_model_offer *offer;
    json_t *local_patterns;      /* a list that is replaced, and never changed */
    fa_public_options optimizer; /* the parent's terms that describe it */
    const char *state;
    char address[300];
    fa_name name;
    fa_error trouble; /* with the parent as a whole */
    fa_error refusal; /* of this round's sum */
    uint64_t troubled_since;

    /* The upstream worker's. */
    fa_parent *parent;
    bool is_greeted; /* the parent has been checked since the last failure */
    bool parent_has_cohort;
    fa_delivery delivery;
};

/* ---- relay.c, for the upstream worker */

/* Reads the credentials again, since they may have been replaced. */
bool fa_relay_reconnect(fa_relay *relay, fa_error *err);
void fa_relay_set_state(fa_relay *relay, const char *state);
void fa_relay_note_optimizer(fa_relay *relay, const Fedagg__V1__Status *parent);
/* Sets `trouble` or `refusal`, or clears it with NULL. What is news goes into the log. */
void fa_relay_note(fa_relay *relay, fa_error *slot, const fa_error *what);
/* Until then, or until there is news. Returns false once it is time to stop. */
bool fa_relay_rest(fa_relay *relay, uint64_t duration);
/* Whether a call failed only because there is news, or it is time to stop. */
bool fa_relay_was_interrupted(fa_relay *relay, const fa_error *err);
/* Has the main thread load the run again. Clients take that for a very short restart. */
bool fa_relay_reopen_run(fa_relay *relay, fa_error *err);

/* NULL if there is none. It stays the upstream worker's until it is answered, with NULL for success. */
const fa_model_offer *fa_relay_take_offer(fa_relay *relay);
void fa_relay_answer_offer(fa_relay *relay, const fa_error *why_not);

/* ---- worker.c */

void *fa_upstream_worker_main(void *context);

/* ---- join.c */

/* Whether that parent can take the sums of a run with these options. */
bool fa_relay_check_parent(const Fedagg__V1__Status *parent, const fa_run_options *config, fa_error *err);
/* For a relay with no run: starts it at the parent's newest version, if there is one yet. */
bool fa_relay_join(fa_relay *relay, fa_error *err);

/* ---- delivery.c */

bool fa_delivery_is_due(const fa_relay *relay);
/* Succeeds if the parent gave an answer, whichever. */
bool fa_delivery_send(fa_relay *relay, fa_error *err);
/* Finds out what became of the round at hand, once the parent has published it. */
bool fa_delivery_conclude(fa_relay *relay, const Fedagg__V1__Status *parent, fa_outcome *outcome,
                          fa_error *err);

/* ---- catch_up.c */

/* Publishes the parent's newest version, which is later than the relay's. */
bool fa_catch_up(fa_relay *relay, const Fedagg__V1__Status *parent, fa_error *err);
