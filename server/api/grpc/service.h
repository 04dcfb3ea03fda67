/* The fedagg.v1.Aggregator service: a file for each call, on a shared base in exchange.h. */
#pragma once

#include "rpc/server.h"
#include "server/api/access/access.h"
#include "server/run/table/table.h"

typedef struct fa_service_topology fa_service_topology;

typedef struct {
    fa_host *host;
    fa_run_table *run_table;
    const fa_service_topology *topology;
    void *topology_context, *route_context; /* see topology.h */
    fa_access access;
    uint64_t idle_timeout;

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

/* Like fa_run_table_acquire, but the topology may explain a refusal. An exchange does this by itself. */
fa_run_slot *fa_service_acquire(const fa_service *service, fa_run_query query, fa_error *err);

/* Returns a command for the run table, in the name of the caller. */
fa_table_command fa_service_command(const fa_service *service, const fa_call *call, fa_table_verb verb);

/* These two answer before there is a model, too. */
Fedagg__V1__Heartbeat fa_slot_heartbeat(const fa_run_slot *slot);
void fa_service_status(const fa_service *service, const fa_run_slot *slot, fa_status_user *use,
                       void *context);

extern const fa_route fa_route_push, fa_route_pull, fa_route_wait, fa_route_status, fa_route_initialize,
    fa_route_report, fa_route_history;
extern const fa_route fa_route_await_close, fa_route_read_update, fa_route_publish, fa_route_turn,
    fa_route_release;
extern const fa_route fa_route_await_run, fa_route_start_run, fa_route_list_runs, fa_route_stop_run,
    fa_route_delete_run;
extern const fa_route fa_route_control, fa_route_read_audit;
