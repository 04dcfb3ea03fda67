/* The service is what every gRPC call and HTTP request starts from: the host, the run table, the topology and
 * access control. It has no run of its own, so each request acquires one from the table.
 *
 * The daemon owns it, and fills it in before it serves. After that, any thread may use it. */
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
    size_t max_calls;                /* exchanges at once; 0 for no limit */
    atomic_size_t further_exchanges; /* those that were not their connection's only call */

    /* These tell the daemon when it may stop. GetStatus is not an exchange, so it does not count. */
    atomic_size_t exchanges;
    atomic_size_t awaiting_next_run; /* those exchanges that only wait for a later run */
    _Atomic uint64_t last_active;    /* when the last exchange ended */
    _Atomic uint64_t all_back_at;    /* when the last client that was told to come back later is due */
} fa_service;

/* Like fa_run_table_acquire, but the topology may explain a refusal. */
fa_run_slot *fa_service_acquire(const fa_service *service, fa_run_query query, fa_error *err);

/* Returns a command for the run table, in the name of the caller. */
fa_table_command fa_service_command(const fa_service *service, const fa_call *call, fa_table_verb verb);

/* Passes the whole status of the slot's run to `use`. It also answers before there is a model. */
void fa_service_status(const fa_service *service, const fa_run_slot *slot, fa_status_user *use,
                       void *context);
