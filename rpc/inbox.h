/* The receiving side of a call, which delivers input to the handler and paces the peer with flow control. The
 * call owns its inbox, and only the call's event loop uses it. */
#pragma once

#include "rpc/call.h"
#include "rpc/deframer.h"

typedef struct {
    fa_deframer deframer;
    fa_buffer held;              /* input that has to wait */
    uint64_t allowed, delivered; /* bulk */
    uint64_t expected;           /* see fa_call_expect_bulk */
    uint64_t consumed;           /* all input that is past `held` */
    bool ended;                  /* the peer has sent all */
    bool drained;                /* and all of it was delivered */
} fa_inbox;

void fa_inbox_init(fa_inbox *inbox, const fa_deframer_options *input, fa_quota *held_quota, uint64_t allowed);
void fa_inbox_clear(fa_inbox *inbox);
bool fa_inbox_is_holding(const fa_inbox *inbox);

/* Bytes that the peer has yet to send, and may send without hearing from this end. */
uint64_t fa_inbox_due_bytes(const fa_call *call);

/* These run the handler's callbacks. Bad input stops the call. */
void fa_inbox_receive(fa_call *call, const uint8_t *data, size_t size);
void fa_inbox_end(fa_call *call);
/* Delivers what no longer has to wait, and opens the peer's window. */
void fa_inbox_resume(fa_call *call);
