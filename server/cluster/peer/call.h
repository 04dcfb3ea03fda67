/* What the calls of client.h have in common: one request on a connection of its own, and a wait for the end.
 */
#pragma once

#include "server/cluster/peer/client.h"
#include "server/cluster/peer/methods.h"

/* Takes the answers. False from either function ends the call with that error. */
typedef struct {
    bool (*read_message)(void *context, const ProtobufCMessage *message, fa_error *err); /* optional */
    bool (*read_bulk)(void *context, const uint8_t *data, size_t size, fa_error *err);
    void *context;
} fa_peer_reader;

bool fa_peer_call(const fa_peer *peer, const fa_method *method, const ProtobufCMessage *request,
                  const fa_peer_reader *reader, fa_error *err);

bool fa_peer_fail_out_of_place(fa_error *err);
