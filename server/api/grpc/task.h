/* The messages that Wait and AwaitTurn both answer with. */
#pragma once

#include "server/api/grpc/service.h"

/* Without a config. */
Fedagg__V1__Task fa_slot_task(const fa_run_slot *slot, uint64_t round);
Fedagg__V1__Finished fa_slot_finished(const fa_run_slot *slot, uint64_t version);

/* Sends `response`, which points to `task`, with the task's config filled in: the values of --set, and over
 * them those of the round's release for all and for that client. With no client it has only the first. */
bool fa_send_configured(const fa_run_slot *slot, fa_call *call, const ProtobufCMessage *response,
                        Fedagg__V1__Task *task, const char *client, fa_error *err);
