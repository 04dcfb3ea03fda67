/* Packs, copies and hashes protobuf messages. Any thread may call these. They fail only with FA_NO_MEMORY. */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "core/digest.h"

/* The caller frees `packed->data`, which is NULL after a failure. */
bool fa_message_pack(const ProtobufCMessage *message, ProtobufCBinaryData *packed, fa_error *err);
/* Returns a deep copy, which the caller frees with protobuf_c_message_free_unpacked. */
void *fa_message_copy(const ProtobufCMessage *message, fa_error *err);
/* Gives the digest of the packed form. */
bool fa_message_digest(const ProtobufCMessage *message, fa_digest *digest, fa_error *err);
