#include "rpc/message.h"

#include <stdlib.h>

bool fa_message_pack(const ProtobufCMessage *message, ProtobufCBinaryData *packed, fa_error *err)
{
    packed->data = malloc(protobuf_c_message_get_packed_size(message) + 1);
    packed->len = packed->data ? protobuf_c_message_pack(message, packed->data) : 0;
    return packed->data || fa_fail_memory(err);
}

/* protobuf-c can copy a message only by way of its packed form. */
void *fa_message_copy(const ProtobufCMessage *message, fa_error *err)
{
    ProtobufCBinaryData packed;
    if (!fa_message_pack(message, &packed, err)) {
        return NULL;
    }
    ProtobufCMessage *copy = protobuf_c_message_unpack(message->descriptor, NULL, packed.len, packed.data);
    free(packed.data);
    if (!copy) {
        fa_fail_memory(err);
    }
    return copy;
}

bool fa_message_digest(const ProtobufCMessage *message, fa_digest *digest, fa_error *err)
{
    ProtobufCBinaryData packed;
    if (!fa_message_pack(message, &packed, err)) {
        return false;
    }
    *digest = fa_digest_of(packed.data, packed.len);
    free(packed.data);
    return true;
}
