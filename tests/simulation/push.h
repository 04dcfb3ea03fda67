/* A push in flight, taken through the same calls as the service makes, a step at a time. */
#pragma once

#include "referee.h"
#include "server/ingest/upload.h"

typedef struct {
    enum {
        IDLE,
        RECEIVING,
        OFFERING,
        COMMITTING
    } step;
    update_id id;
    fa_upload upload;
    fa_error why_lost;
} push;

typedef struct {
    fa_run *run;
    referee *referee;
    struct event *settled; /* never dispatched: the simulation knows when it has committed */
} push_target;

void push_begin(push *self, const push_target *target, update_id id);
void push_advance(push *self, const push_target *target);
void push_drop(push *self); /* unless it is being committed */
/* After the commit step. `in_doubt`: the process died in it, or could not even take a failed write back. */
void push_settle(push *self, const push_target *target, bool in_doubt);
