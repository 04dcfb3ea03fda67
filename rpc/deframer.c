/* A message that is one occurrence of the bulk field and nothing else shows itself in its first few bytes:
 * the field's tag, then a length that reaches exactly to the message's end. Its contents pass through
 * uncopied. Any other message is collected and unpacked. If it turns out to hold bulk after all, that is
 * given out from the collecting buffer, so that the caller sees no difference. */
#include "rpc/deframer.h"

#include "core/checked.h"
#include "rpc/call.h"
#include "rpc/varint.h"

void fa_deframer_init(fa_deframer *deframer, const fa_deframer_options *options)
{
    *deframer = (fa_deframer){
        .options = *options,
        .body = {.quota = options->quota, .exempt = FA_RPC_SMALL_MESSAGE},
    };
}

void fa_deframer_clear(fa_deframer *deframer)
{
    fa_buffer_clear(&deframer->body);
}

static void expect_prefix(fa_deframer *deframer)
{
    deframer->state = FA_DEFRAMER_PREFIX;
    deframer->prefix_size = 0;
}

static bool check_chunk(size_t size, fa_error *err)
{
    return size <= FA_RPC_MAX_CHUNK ||
           fa_fail(err, FA_LIMIT_EXCEEDED, "a chunk of %zu bytes is over the limit of %d (1 MiB)", size,
                   FA_RPC_MAX_CHUNK);
}

static const ProtobufCBinaryData *bulk_of(const ProtobufCMessage *message, uint32_t number)
{
    const ProtobufCFieldDescriptor *field =
        number ? protobuf_c_message_descriptor_get_field(message->descriptor, number) : NULL;
    const char *base = (const char *)message;
    if (!field || *(const uint32_t *)(base + field->quantifier_offset) != number) {
        return NULL;
    }
    return (const ProtobufCBinaryData *)(base + field->offset);
}

static bool unpack(fa_deframer *deframer, const uint8_t *data, size_t size, fa_frame_piece *piece,
                   fa_error *err)
{
    piece->arena.limit = deframer->options.most_unpacked;
    const ProtobufCMessage *message = fa_unpack(deframer->options.type, data, size, &piece->arena, err);
    if (!message) {
        return false;
    }
    fa_buffer_clear(&deframer->body);
    expect_prefix(deframer);
    const ProtobufCBinaryData *bulk = bulk_of(message, deframer->options.bulk_field);
    if (!bulk) {
        piece->message = message;
        return true;
    }
    if (bulk->len > 0) {
        deframer->state = FA_DEFRAMER_UNPACKED;
        deframer->left = bulk->len;
    }
    return check_chunk(bulk->len, err) && fa_buffer_append(&deframer->body, bulk->data, bulk->len, err);
}

static bool collect(fa_deframer *deframer, const uint8_t *data, size_t size, fa_frame_piece *piece,
                    fa_error *err)
{
    size = fa_min(size, deframer->left);
    piece->consumed += size;
    deframer->left -= size;
    if (deframer->left == 0 && deframer->body.size == 0 && !deframer->options.single) {
        return unpack(deframer, data, size, piece, err);
    }
    if (!fa_buffer_append(&deframer->body, data, size, err)) {
        return false;
    }
    if (deframer->left > 0) {
        return true;
    }
    if (deframer->options.single) {
        deframer->state = FA_DEFRAMER_COMPLETE;
        return true;
    }
    return unpack(deframer, deframer->body.data, deframer->body.size, piece, err);
}

static bool read_length(const uint8_t *prefix, size_t limit, size_t *length, fa_error *err)
{
    *length = (size_t)prefix[1] << 24 | (size_t)prefix[2] << 16 | (size_t)prefix[3] << 8 | prefix[4];
    if (prefix[0] == 1) {
        return fa_fail(err, FA_UNSUPPORTED, "a message is compressed, which is not supported");
    }
    if (prefix[0] != 0) {
        return fa_fail(err, FA_MALFORMED, "a message starts with %u, which is not a gRPC flag", prefix[0]);
    }
    return *length <= limit ||
           fa_fail(
               err, FA_LIMIT_EXCEEDED,
               "a message of %zu bytes is over the limit of %zu: send chunks of at most 1 MiB, and a long "
               "header in parts",
               *length, limit);
}

typedef enum {
    UNDECIDED,
    ONLY_BULK,
    OTHER
} message_kind;

static message_kind classify(uint32_t bulk_field, const uint8_t *start, size_t seen, size_t length)
{
    if (bulk_field == 0) {
        return OTHER;
    }
    uint64_t tag;
    uint64_t bulk_size;
    size_t tag_size = fa_varint_read(start, seen, &tag);
    if (tag_size && tag != fa_bytes_tag(bulk_field)) {
        return OTHER;
    }
    if (tag_size && fa_varint_read(start + tag_size, seen - tag_size, &bulk_size)) {
        return bulk_size == length - seen ? ONLY_BULK : OTHER;
    }
    return seen < fa_min(length, FA_BULK_PREFIX - FA_MESSAGE_PREFIX) ? UNDECIDED : OTHER;
}

/* Leaves the prefix state if the bytes so far say what kind of message this is. */
static bool examine_prefix(fa_deframer *deframer, fa_error *err)
{
    size_t length;
    if (!read_length(deframer->prefix, fa_max(deframer->options.largest, FA_RPC_MAX_MESSAGE), &length, err)) {
        return false;
    }
    const uint8_t *start = deframer->prefix + FA_MESSAGE_PREFIX;
    size_t seen = deframer->prefix_size - FA_MESSAGE_PREFIX;
    deframer->left = length - seen;
    switch (classify(deframer->options.bulk_field, start, seen, length)) {
    case ONLY_BULK:
        deframer->state = FA_DEFRAMER_BULK;
        return check_chunk(deframer->left, err);
    case OTHER:
        deframer->state = FA_DEFRAMER_MESSAGE;
        return fa_buffer_append(&deframer->body, start, seen, err);
    default:
        return true;
    }
}

static void give_bulk(fa_deframer *deframer, const uint8_t *data, uint64_t most, fa_frame_piece *piece)
{
    piece->bulk = data;
    piece->bulk_size = fa_min(most, deframer->left);
    deframer->left -= piece->bulk_size;
    if (deframer->left == 0) {
        expect_prefix(deframer);
    }
}

bool fa_deframer_next(fa_deframer *deframer, const uint8_t *data, size_t size, uint64_t bulk_room,
                      fa_frame_piece *piece, fa_error *err)
{
    *piece = (fa_frame_piece){0};
    while (deframer->state == FA_DEFRAMER_PREFIX && size > 0) {
        deframer->prefix[deframer->prefix_size++] = *data++;
        size--;
        piece->consumed++;
        if (deframer->prefix_size >= FA_MESSAGE_PREFIX && !examine_prefix(deframer, err)) {
            return false;
        }
    }
    switch (deframer->state) {
    case FA_DEFRAMER_BULK:
        give_bulk(deframer, data, fa_min(size, bulk_room), piece);
        piece->consumed += piece->bulk_size;
        return true;
    case FA_DEFRAMER_UNPACKED:
        give_bulk(deframer, deframer->body.data + deframer->body.size - deframer->left, bulk_room, piece);
        return true;
    case FA_DEFRAMER_MESSAGE:
        return collect(deframer, data, size, piece, err);
    case FA_DEFRAMER_COMPLETE:
        return size == 0 || fa_fail(err, FA_MALFORMED, "the method takes one request, and a second one came");
    default:
        return true;
    }
}

bool fa_deframer_end(fa_deframer *deframer, fa_frame_piece *piece, fa_error *err)
{
    *piece = (fa_frame_piece){0};
    if (deframer->state == FA_DEFRAMER_COMPLETE) {
        return unpack(deframer, deframer->body.data, deframer->body.size, piece, err);
    }
    if (deframer->prefix_size > 0) {
        return fa_fail(err, FA_MALFORMED, "the stream ended in the middle of a message");
    }
    return !deframer->options.single ||
           fa_fail(err, FA_MALFORMED, "the method takes one request, and none came");
}

void fa_deframer_release(fa_deframer *deframer, fa_frame_piece *piece)
{
    fa_arena_clear(&piece->arena);
    if (deframer->state == FA_DEFRAMER_PREFIX && deframer->body.data) {
        fa_buffer_clear(&deframer->body);
    }
}

bool fa_deframer_holds_bulk(const fa_deframer *deframer)
{
    return deframer->state == FA_DEFRAMER_UNPACKED;
}

size_t fa_deframer_appetite(const fa_deframer *deframer)
{
    return deframer->state == FA_DEFRAMER_MESSAGE ? deframer->left : 0;
}
