/* The fedagg.v1.Aggregator service: a file for each call, on a shared base in exchange.h. */
#pragma once

#include "rpc/server.h"
#include "server/api/access/access.h"
#include "server/run/run.h"

typedef struct fa_run_table fa_run_table;
typedef struct fa_service_topology fa_service_topology;

typedef struct {
    fa_host *host;
    fa_run_table *run_table;
    const fa_service_topology *topology;
    void *topology_context, *route_context; /* see topology.h */
    fa_access access;
    uint64_t idle_timeout;
    _Atomic(fa_run *) run;   /* NULL until there is a model; the state's run id may be read only after that */
    atomic_bool has_founder; /* a client is supplying the model, or has done */
    atomic_bool has_rival;   /* and another has been turned away meanwhile */
    bool is_vacant;          /* there is no run, and only an admin can start one */
    atomic_bool is_broken;   /* the run cannot be opened, for this reason: */
    fa_error breakage;
    bool has_been_private; /* what the daemon has measured may be a private run's, whichever it serves now */

    /* call_guard.c */
    atomic_size_t callers;
    atomic_bool is_closed, is_evicting;
    fa_signal evicted;

    /* Exchanges that are alive, and when the last one ended. Status calls are not among them. */
    atomic_size_t exchanges;
    atomic_size_t standing_by; /* those among them that only wait for a later run */
    _Atomic uint64_t last_active;
    _Atomic uint64_t all_back_at; /* when the last client that was sent away is due */
} fa_service;

/* The service's routes and its topology's, for the caller to free. */
fa_route *fa_service_routes(const fa_service *service, size_t *count, fa_error *err);

/* For fa_rpc_server_options: who may make which call. */
bool fa_service_admit(void *service, const fa_call *call, const char *path, fa_error *err);

/* Loads and starts the run that the state directory holds. */
bool fa_service_start_run(fa_service *service, fa_error *err);

/* Whatever uses the run or the host's part for it, off the main thread, does so between these two. An
 * exchange does that by itself. Entering fails with FA_UNAVAILABLE while the run is being changed. */
bool fa_service_enter(fa_service *service, fa_error *err);
void fa_service_leave(fa_service *service);

/* On the main thread. Closing ends the calls that have entered, and returns once they have left. */
void fa_service_close(fa_service *service);
void fa_service_drop_run(fa_service *service); /* while it is closed */
void fa_service_reopen(fa_service *service);

/* Gives up on a run that cannot be opened, and leaves it to an admin. */
void fa_service_break(fa_service *service, const fa_error *why);

/* The run, if the id is empty or its own. Fails with FA_WRONG_RUN, or for an empty id with FA_NO_MODEL. */
fa_run *fa_service_run(const fa_service *service, const char *run_id, fa_error *err);

/* These three answer before there is a model, too. */
fa_run_summary fa_service_progress(const fa_service *service);
Fedagg__V1__Heartbeat fa_service_heartbeat(const fa_service *service);
void fa_service_status(const fa_service *service, fa_status_user *use, void *context);

extern const fa_route fa_route_push, fa_route_pull, fa_route_wait, fa_route_status, fa_route_initialize,
    fa_route_report, fa_route_history;
extern const fa_route fa_route_await_close, fa_route_read_update, fa_route_publish, fa_route_turn,
    fa_route_release;
extern const fa_route fa_route_await_run, fa_route_start_run, fa_route_list_runs, fa_route_stop_run,
    fa_route_delete_run;
extern const fa_route fa_route_control, fa_route_read_audit;
