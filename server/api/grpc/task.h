/* Builds the messages that several calls answer with. Any holder of the slot may call these. */
#pragma once

#include "server/api/service.h"

Fedagg__V1__Heartbeat fa_heartbeat_of(const fa_run_slot *slot);
/* The task has no config yet. */
Fedagg__V1__Task fa_task_of(const fa_run_slot *slot, uint64_t round);
void fa_send_finished(fa_call *call, unsigned field, const char *run_id, uint64_t version);

/* Like fa_call_send_part, for a `part` that is the task or points to it. fa_slot_give_task completes the
 * task first. */
bool fa_send_configured(const fa_run_slot *slot, fa_call *call, unsigned field, const ProtobufCMessage *part,
                        Fedagg__V1__Task *task, const char *client, fa_error *err);
