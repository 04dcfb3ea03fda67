/* An exchange is the part that all gRPC calls have in common: it holds the call's run, waits, hands work to
 * other threads and records costs. It is the first member of each call's own struct, and an fa_exchange_type
 * gives the call's own behaviour.
 *
 * An exchange runs only on its call's event loop. Every event (a message, a signal, a timer, a finished job)
 * leads to `advance`, which does whatever is possible by then. The exchange frees itself once its call has
 * closed and no other thread is using it. */
#pragma once

#include "core/clock.h"
#include "rpc/aggregator.h"
#include "server/api/grpc/routes.h"

#define FA_HEARTBEAT_INTERVAL (10 * FA_SECOND)

typedef struct fa_exchange fa_exchange;

/* Every function but `read` is optional. */
typedef struct {
    const char *name, *first_phase; /* for traces and metrics */
    size_t size;                    /* of the call's own struct */

    /* These take the client's messages, its bulk bytes, and the end of its stream. Returning false ends the
     * call. */
    bool (*read)(fa_exchange *exchange, const ProtobufCMessage *message, fa_error *err);
    bool (*read_bulk)(fa_exchange *exchange, const uint8_t *data, size_t size, fa_error *err);
    bool (*read_end)(fa_exchange *exchange, fa_error *err);
    /* Ends the call after one of those has failed, in place of fa_exchange_finish. */
    void (*refuse)(fa_exchange *exchange, const fa_error *why);

    /* Called after every event, from the client's first input until the exchange is over. */
    void (*advance)(fa_exchange *exchange);
    /* Called when another thread has finished the job, even if the exchange is over by then. */
    void (*returned)(fa_exchange *exchange);
    /* Called whenever it is over and has no job, to free what need not wait for the close. It may start a
     * job. */
    void (*wind_down)(fa_exchange *exchange);
    /* Called just before the exchange is freed. */
    void (*destroy)(fa_exchange *exchange);

    bool streams;         /* it sends a long answer piece by piece, whenever `writable` is set */
    bool only_waits;      /* for other clients, who must be able to call meanwhile */
    bool awaits_next_run; /* --exit-when-done does not wait for it */
} fa_exchange_type;

struct fa_exchange {
    const fa_exchange_type *type;
    fa_service *service;
    fa_run_slot *slot; /* NULL until it is acquired, and then held until the exchange is freed */
    fa_call *call;     /* NULL once the call has closed */
    bool is_further;   /* its connection had another call when this one opened */
    bool asked;        /* the client has sent something */
    bool over;         /* the call has been answered, or has closed */
    bool away;         /* another thread is working on `job` */
    bool woken;        /* a signal or the timer has fired since `advance` last cleared this */
    bool writable;     /* the transport has room for more, since `advance` last cleared this */
    fa_code outcome;
    fa_watch watch, interruption; /* these share one event */
    fa_job job;
    fa_error job_error;
    uint64_t heartbeat_at;

    fa_request *request;
    fa_span_id phase;
    uint64_t charged_in, charged_out;
};

/* The fa_route that serves a method with exchanges of that type. */
#define FA_EXCHANGE_ROUTE(method, type)                                                                      \
    {                                                                                                        \
        &(method), &fa_exchange_handler, fa_exchange_open, &(type)                                           \
    }
extern const fa_call_handler fa_exchange_handler;
void *fa_exchange_open(void *service, fa_call *call, fa_error *err);

/* ---- The run */

/* Sets `slot` to that of the run with that id, or of the current run if the id is empty, and watches its
 * `moved`. If no such run is served it takes the current slot too, which can then explain the refusal. It
 * does nothing if the exchange has a slot already. */
bool fa_exchange_acquire(fa_exchange *exchange, const char *run_id, fa_error *err);
/* Acquires the slot, and returns its run. It also fails as fa_slot_find_run does. */
fa_run *fa_exchange_run(fa_exchange *exchange, const char *run_id, fa_error *err);
/* The same for a call that can wait until there is a model, so the slot's `run` may still be NULL. */
bool fa_exchange_expect_run(fa_exchange *exchange, const char *run_id, fa_error *err);

/* ---- Waiting */

/* For a call that has work to do before it waits. It fails with FA_BUSY if one that `only_waits` would. */
bool fa_exchange_may_wait(const fa_exchange *exchange, fa_error *err);
/* Advances again when the signal is raised, or after `timeout` if that is not 0. */
void fa_exchange_wait(fa_exchange *exchange, fa_signal *signal, uint64_t timeout);
/* Waits on the slot's `moved`. Returns whether it is time for a heartbeat. */
bool fa_exchange_idle(fa_exchange *exchange);
/* Waits in the same way. When it is time, it sends the run's progress, as that case of the response. */
void fa_exchange_send_heartbeats(fa_exchange *exchange, unsigned field);
/* Returns the job, for the caller to pass to another thread at once. */
fa_job *fa_exchange_hand_over(fa_exchange *exchange);
/* Runs `run(exchange)` on a disk worker. It must not touch `request`, which the loop goes on using. */
void fa_exchange_dispatch(fa_exchange *exchange, bool (*run)(void *context, fa_error *err));

/* ---- Ending */

/* If the daemon is stopping or changing the run, ends the call as FA_UNAVAILABLE and returns true. */
bool fa_exchange_stop_if_asked(fa_exchange *exchange);
/* Ends the call with that status, or with OK for NULL. */
void fa_exchange_finish(fa_exchange *exchange, const fa_error *outcome);
/* Ends the call with that message, or with the job's error if the job failed. Does nothing if it is over. */
void fa_exchange_reply(fa_exchange *exchange, const ProtobufCMessage *response);

/* ---- The caller and the costs */

/* Like fa_access_acting_name. The call must be open. */
bool fa_exchange_name(const fa_exchange *exchange, const char *given, fa_name *name, fa_error *err);
void fa_exchange_phase(fa_exchange *exchange, const char *name);
/* Charges the bytes that have moved since the last time. */
void fa_exchange_charge(fa_exchange *exchange);
/* Ends the record of costs, and gives it to the caller. */
fa_request *fa_exchange_take_request(fa_exchange *exchange);
