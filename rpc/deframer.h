/* Turns the bytes of a gRPC stream, cut anywhere, into messages and bulk. It does no I/O. A call's inbox owns
 * it, and uses it on the call's event loop. */
#pragma once

#include "rpc/buffer.h"
#include "rpc/unpack.h"

enum {
    FA_MESSAGE_PREFIX = 5,                     /* a flag, and a big-endian length */
    FA_BULK_PREFIX = FA_MESSAGE_PREFIX + 5 + 5 /* at most, with the field's tag and length */
};

typedef struct {
    const ProtobufCMessageDescriptor *type;
    uint32_t bulk_field;  /* or 0 */
    bool single;          /* the stream must be exactly one message, which is given out at its end */
    fa_quota *quota;      /* for messages beyond FA_RPC_SMALL_MESSAGE; NULL for none */
    size_t largest;       /* of a message, if more than FA_RPC_MAX_MESSAGE */
    size_t most_unpacked; /* as for fa_arena */
} fa_deframer_options;

typedef struct {
    fa_deframer_options options;
    enum {
        FA_DEFRAMER_PREFIX,   /* collecting `prefix`, until the kind of message is known */
        FA_DEFRAMER_BULK,     /* passing input through */
        FA_DEFRAMER_MESSAGE,  /* collecting `body` */
        FA_DEFRAMER_UNPACKED, /* giving out the bulk that was unpacked into `body` */
        FA_DEFRAMER_COMPLETE, /* `body` is the single message */
    } state;
    uint8_t prefix[FA_BULK_PREFIX];
    size_t prefix_size;
    size_t left; /* of the bulk or the message */
    fa_buffer body;
} fa_deframer;

/* What one step gave: a message, some bulk, or neither. It is valid until it is released, and must be
 * released before the next step. */
typedef struct {
    size_t consumed; /* of the input */
    const ProtobufCMessage *message;
    const uint8_t *bulk;
    size_t bulk_size;
    fa_arena arena;
} fa_frame_piece;

void fa_deframer_init(fa_deframer *deframer, const fa_deframer_options *options);
void fa_deframer_clear(fa_deframer *deframer);

/* Takes one step, which gives at most `bulk_room` bytes of bulk. A piece that is empty and consumed nothing
 * means that more input or more room is needed. After a failure the deframer can only be cleared. */
bool fa_deframer_next(fa_deframer *deframer, const uint8_t *data, size_t size, uint64_t bulk_room,
                      fa_frame_piece *piece, fa_error *err);
/* For the end of the stream, once no bulk waits. Fails if a message is cut short. Gives the single message.
 */
bool fa_deframer_end(fa_deframer *deframer, fa_frame_piece *piece, fa_error *err);
void fa_deframer_release(fa_deframer *deframer, fa_frame_piece *piece);

/* Whether bulk waits here for room, with no need of input. */
bool fa_deframer_holds_bulk(const fa_deframer *deframer);
/* Input that it is sure to take whatever the room: the rest of a message that has begun. */
size_t fa_deframer_appetite(const fa_deframer *deframer);
