/* What every call that can wait has in common. It is the first member of that call's own struct.
 *
 * All of an exchange runs on its call's event loop. Whatever happens (a message, a signal, a timer, a
 * finished job) leads to `advance`, which looks at how things stand and does what it can. The exchange
 * outlives its call for as long as another thread is using it. */
#pragma once

#include "core/clock.h"
#include "server/api/grpc/service.h"

#define FA_HEARTBEAT_INTERVAL (10 * FA_SECOND)

typedef struct fa_exchange fa_exchange;

typedef struct {
    const char *name;                       /* of the root span */
    size_t size;                            /* of the call's own struct */
    void (*advance)(fa_exchange *exchange); /* not called once it is over */
    /* Optional: back from another thread, whether or not it is over by now. */
    void (*returned)(fa_exchange *exchange);
    /* Optional: it is over and nothing is away, so let go of what need not wait for the close. May start a
     * job. */
    void (*wind_down)(fa_exchange *exchange);
    /* Optional: the last thing before it is freed. */
    void (*destroy)(fa_exchange *exchange);
    /* It goes on while the run is changed, and so must not touch the run, or the host's part for it. */
    bool spans_runs;
    /* It only waits for a later run, so --exit-when-done does not wait for it. */
    bool stands_by;
} fa_exchange_type;

struct fa_exchange {
    const fa_exchange_type *type;
    fa_service *service;
    fa_run_slot *slot; /* held until the exchange ends, or NULL */
    fa_call *call;     /* NULL once it has closed */
    bool over;         /* answered, or closed */
    bool away;         /* another thread has a part of it, until job.done */
    bool woken;        /* by a signal or the timer, since `advance` last cleared this */
    fa_code outcome;
    fa_watch watch, eviction; /* with one event */
    fa_job job;
    fa_error job_error;
    uint64_t heartbeat_at;

    fa_request *request;
    fa_span_id phase;
    uint64_t charged_in, charged_out;
};

/* Returns the zeroed struct of that type, in its first phase, watching the slot's `moved`. */
void *fa_exchange_open(const fa_exchange_type *type, fa_service *service, fa_call *call, const char *phase,
                       fa_error *err);
/* The handler's on_close and on_writable. */
void fa_exchange_closed(void *context, const fa_error *outcome);
void fa_exchange_resume(void *context);

/* A callback that does work of its own does it between these two. The exchange may be gone after the second.
 */
void fa_exchange_enter(fa_exchange *exchange);
void fa_exchange_leave(fa_exchange *exchange);

/* As fa_access_acting_name, for a call that is open. */
bool fa_exchange_name(const fa_exchange *exchange, const char *claimed, fa_name *name, fa_error *err);

void fa_exchange_phase(fa_exchange *exchange, const char *name);
/* Charges the bytes that have moved since last time. */
void fa_exchange_charge(fa_exchange *exchange);

/* Advances again when the signal is raised, or after `timeout` if that is not 0. */
void fa_exchange_wait(fa_exchange *exchange, fa_signal *signal, uint64_t timeout);
/* Waits on the slot's `moved`. Returns whether it is time for a heartbeat. */
bool fa_exchange_idle(fa_exchange *exchange);
/* Runs `run(exchange)` on a worker. It must not touch the request, which the loop goes on using. */
void fa_exchange_dispatch(fa_exchange *exchange, bool (*run)(void *context, fa_error *err));

/* If the daemon is stopping or changing its run, ends the call as FA_UNAVAILABLE and returns true. */
bool fa_exchange_stop_if_asked(fa_exchange *exchange);
/* Ends the call with that status, or with OK for NULL. */
void fa_exchange_finish(fa_exchange *exchange, const fa_error *outcome);
/* Ends the record, and gives it up to the caller. */
fa_request *fa_exchange_take_request(fa_exchange *exchange);
