/* The Peer service's methods, and what the calls of client.h share. A call sends one request on its own
 * connection, and blocks the calling thread until the end. The reader's functions run on that thread. */
#pragma once

#include "rpc/call.h"
#include "server/cluster/peer/client.h"

extern const fa_method fa_method_ping, fa_method_read_sum, fa_method_read_file;

/* Takes the answers. If either function fails, the call ends with that error. */
typedef struct {
    bool (*read_message)(void *context, const ProtobufCMessage *message, fa_error *err); /* optional */
    bool (*read_bulk)(void *context, const uint8_t *data, size_t size, fa_error *err);
    void *context;
} fa_peer_reader;

bool fa_peer_call(const fa_peer *peer, const fa_method *method, const ProtobufCMessage *request,
                  const fa_peer_reader *reader, fa_error *err);

bool fa_peer_fail_out_of_place(fa_error *err);
