/* Converts protobuf messages to JSON, for people and scripts. The caller owns the result. Any thread may call
 * it. */
#pragma once

#include <jansson.h>
#include <protobuf-c/protobuf-c.h>

/* Fields keep their names in the .proto file, and appear even when zero or empty; unset messages and members
 * of a oneof do not. Maps are objects, integers are numbers, and bytes are hexadecimal. NULL if memory runs
 * out. */
json_t *fa_message_to_json(const ProtobufCMessage *message);
