/* Runs one blocking call of the library, which is a series of gRPC calls (attempts) until one is answered.
 * The caller owns the fa_client_call, and all its steps run on the caller's thread. */
#pragma once

#include "clients/c/client.h"

typedef struct fa_client_call fa_client_call;

/* What differs between methods. A step that fails ends the exchange, unless it has set `retry_after`. */
typedef struct {
    const fa_method *method;
    /* Optional. It runs at the start of each attempt, and may send its first messages. */
    bool (*begin)(fa_client_call *exchange, fa_error *err);
    bool (*on_message)(fa_client_call *exchange, const ProtobufCMessage *message, fa_error *err);
    /* Optional. */
    bool (*on_bulk)(fa_client_call *exchange, const uint8_t *data, size_t size, fa_error *err);
    void (*on_writable)(fa_client_call *exchange);
    bool ends_with_call; /* no message marks the answer's end: it is whole if the call ends well */
} fa_client_call_steps;

/* It lives inside the method's own state, which the steps find with FA_OWNER. */
struct fa_client_call {
    fa_client *client;
    const fa_client_call_steps *steps;
    const ProtobufCMessage *request; /* if not NULL, each attempt sends only this, after `begin` */
    fa_call *call;                   /* of the current attempt */

    /* For the steps to set. */
    bool answered;        /* it has succeeded, however the call then ends */
    bool progressed;      /* this attempt has got further than those before, which renews the patience */
    uint64_t retry_after; /* nanoseconds */
};

bool fa_client_call_run(fa_client_call *exchange, fa_error *err);
