/* Builds the messages that several calls answer with. Any holder of the slot may call these. */
#pragma once

#include "server/api/service.h"

Fedagg__V1__Heartbeat fa_heartbeat_of(const fa_run_slot *slot);
/* The task has no config yet. */
Fedagg__V1__Task fa_task_of(const fa_run_slot *slot, uint64_t round);
Fedagg__V1__Finished fa_finished_of(const fa_run_slot *slot, uint64_t version);

/* Sends `response`, which points to `task`, with the task's config filled in: the values of --set, and over
 * them those of the round's release for all and for that client. With no client, it has only the values of
 * --set. */
bool fa_send_configured(const fa_run_slot *slot, fa_call *call, const ProtobufCMessage *response,
                        Fedagg__V1__Task *task, const char *client, fa_error *err);
