/* Unpacks a message from a peer, with the checks that protobuf-c leaves out. The message lives in an arena,
 * which the caller owns. Any thread may call it. */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "fedagg/error.h"

/* The memory of unpacked messages, freed all at once. A zeroed arena is empty. */
typedef struct {
    struct fa_arena_block *blocks;
    size_t total;
    size_t limit; /* 0 for FA_RPC_MAX_UNPACKED, which is the most */
} fa_arena;

/* Fails with FA_MALFORMED, also for a string that is not UTF-8 or holds a NUL, and with FA_LIMIT_EXCEEDED
 * beyond the arena's limit or FA_RPC_MAX_NESTING. Clear the arena in either case. */
ProtobufCMessage *fa_unpack(const ProtobufCMessageDescriptor *type, const uint8_t *data, size_t size,
                            fa_arena *arena, fa_error *err);
void fa_arena_clear(fa_arena *arena);
