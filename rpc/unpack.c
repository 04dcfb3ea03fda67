#include "rpc/unpack.h"

#include <stdalign.h>
#include <stdlib.h>

#include "core/checked.h"
#include "core/names.h"
#include "core/text.h"
#include "rpc/bounds.h"
#include "rpc/varint.h"

enum {
    FIRST_BLOCK = 960,
    LARGEST_BLOCK = 256 << 10, /* unless one allocation needs more */
};

struct fa_arena_block {
    struct fa_arena_block *next;
    size_t used, size;
    alignas(uint64_t) uint8_t bytes[];
};

typedef struct {
    fa_arena *arena;
    fa_code refusal;
} allocation_state;

static size_t limit_of(const fa_arena *arena)
{
    return arena->limit ? arena->limit : FA_RPC_MAX_UNPACKED;
}

static fa_code add_block(fa_arena *arena, size_t needed)
{
    size_t size = fa_max(needed, fa_min(fa_max(arena->total, FIRST_BLOCK), LARGEST_BLOCK));
    if (size > limit_of(arena) - arena->total) {
        return FA_LIMIT_EXCEEDED;
    }
    struct fa_arena_block *block = malloc(sizeof *block + size);
    if (!block) {
        return FA_NO_MEMORY;
    }
    *block = (struct fa_arena_block){.next = arena->blocks, .size = size};
    arena->blocks = block;
    arena->total += size;
    return FA_OK;
}

static void *allocate(void *context, size_t size)
{
    allocation_state *state = context;
    fa_arena *arena = state->arena;
    size = fa_round_up(fa_min(size, FA_RPC_MAX_UNPACKED + 1), alignof(uint64_t));
    if (!arena->blocks || size > arena->blocks->size - arena->blocks->used) {
        state->refusal = add_block(arena, size);
        if (state->refusal != FA_OK) {
            return NULL;
        }
    }
    void *memory = arena->blocks->bytes + arena->blocks->used;
    arena->blocks->used += size;
    return memory;
}

static void free_nothing(void *context, void *memory)
{
    (void)context;
    (void)memory;
}

void fa_arena_clear(fa_arena *arena)
{
    while (arena->blocks) {
        struct fa_arena_block *block = arena->blocks;
        arena->blocks = block->next;
        free(block);
    }
    arena->total = 0;
}

/* Steps over one field. `length` is that of its contents, which end at the new `*at`, or 0 for a number. */
static bool skip_field(const uint8_t **at, const uint8_t *end, unsigned *number, uint64_t *length)
{
    uint64_t tag;
    size_t tag_size = fa_varint_read(*at, (size_t)(end - *at), &tag);
    if (tag_size == 0 || tag > UINT32_MAX || tag >> 3 == 0) {
        return false;
    }
    *at += tag_size;
    *number = (unsigned)(tag >> 3);
    *length = 0;

    size_t left = (size_t)(end - *at);
    uint64_t ignored;
    size_t size = 0;
    switch (tag & 7) {
    case PROTOBUF_C_WIRE_TYPE_VARINT:
        size = fa_varint_read(*at, left, &ignored);
        break;
    case PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED:
        size = fa_varint_read(*at, left, length);
        break;
    case PROTOBUF_C_WIRE_TYPE_64BIT:
        size = sizeof(uint64_t);
        break;
    case PROTOBUF_C_WIRE_TYPE_32BIT:
        size = sizeof(uint32_t);
        break;
    default:
        break;
    }
    if (size == 0 || size > left || *length > left - size) {
        return false;
    }
    *at += size + *length;
    return true;
}

static bool fail_to_parse(const ProtobufCMessageDescriptor *type, fa_error *err)
{
    return fa_fail(err, FA_MALFORMED, "a message is not a valid %s", type->name);
}

/* Strings are checked while still packed, since protobuf-c keeps no lengths and so hides a NUL. */
static bool check_strings(const ProtobufCMessageDescriptor *type, const uint8_t *at, size_t size,
                          fa_error *err)
{
    struct level {
        const ProtobufCMessageDescriptor *type;
        const uint8_t *end;
    } levels[FA_RPC_MAX_NESTING] = {{type, at + size}};

    for (size_t depth = 1; depth > 0;) {
        const struct level *level = &levels[depth - 1];
        if (at == level->end) {
            depth--;
            continue;
        }
        unsigned number;
        uint64_t length;
        if (!skip_field(&at, level->end, &number, &length)) {
            return fail_to_parse(level->type, err);
        }
        const ProtobufCFieldDescriptor *field =
            length ? protobuf_c_message_descriptor_get_field(level->type, number) : NULL;
        if (field && field->type == PROTOBUF_C_TYPE_STRING &&
            !fa_text_is_utf8((const char *)at - length, length)) {
            return fa_fail(err, FA_MALFORMED, "%s.%s is not UTF-8, or holds a NUL", level->type->name,
                           field->name);
        }
        if (field && field->type == PROTOBUF_C_TYPE_MESSAGE) {
            if (depth == FA_RPC_MAX_NESTING) {
                return fa_fail(err, FA_LIMIT_EXCEEDED, "messages nest more than %d deep", FA_RPC_MAX_NESTING);
            }
            levels[depth++] = (struct level){field->descriptor, at};
            at -= length;
        }
    }
    return true;
}

ProtobufCMessage *fa_unpack(const ProtobufCMessageDescriptor *type, const uint8_t *data, size_t size,
                            fa_arena *arena, fa_error *err)
{
    if (size > 0 && !check_strings(type, data, size, err)) {
        return NULL;
    }
    allocation_state state = {arena, FA_OK};
    ProtobufCAllocator allocator = {allocate, free_nothing, &state};
    ProtobufCMessage *message = protobuf_c_message_unpack(type, &allocator, size, data);
    if (message) {
        return message;
    }
    if (state.refusal == FA_LIMIT_EXCEEDED) {
        fa_error_set(err, FA_LIMIT_EXCEEDED,
                     "a %s would unpack to more than the limit of %s: send it in parts", type->name,
                     fa_name_bytes(limit_of(arena)).text);
    } else if (state.refusal == FA_NO_MEMORY) {
        fa_fail_memory(err);
    } else {
        fail_to_parse(type, err);
    }
    return NULL;
}
