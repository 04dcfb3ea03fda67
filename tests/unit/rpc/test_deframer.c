/* Streams are spelled out byte by byte here, from the gRPC and protobuf specifications. */
#include <stdio.h>
#include <stdlib.h>

#include "core/checked.h"
#include "rpc/aggregator.h"
#include "rpc/deframer.h"
#include "tests/unit/unit.h"

typedef struct {
    const char *bytes;
    size_t size;
} stream;

#define STREAM(literal)                                                                                      \
    {                                                                                                        \
        (literal), sizeof(literal) - 1                                                                       \
    }

/* Bulk as it is, and each message as <its client's name>. */
typedef struct {
    fa_deframer deframer;
    char trace[256];
    size_t length;
    fa_error err;
} reader;

static reader *reader_for(reader *self, bool single, fa_quota *quota)
{
    *self = (reader){0};
    fa_deframer_init(&self->deframer,
                     &(fa_deframer_options){fa_method_push.request, single ? 0 : 2, single, quota});
    return self;
}

static void note(reader *self, const fa_frame_piece *piece)
{
    const Fedagg__V1__PushRequest *request = (const void *)piece->message;
    if (request) {
        bool is_header = request->part_case == FEDAGG__V1__PUSH_REQUEST__PART_HEADER;
        self->length += (size_t)snprintf(self->trace + self->length, sizeof self->trace - self->length,
                                         "<%s>", is_header ? request->header->client : "");
    } else if (piece->bulk_size > 0) {
        memcpy(self->trace + self->length, piece->bulk, piece->bulk_size);
        self->length += piece->bulk_size;
    }
    assert_true(self->length < sizeof self->trace / 2);
}

/* The input is copied to the heap, so that a sanitizer sees any read beyond it or after it. */
static bool feed(reader *self, const void *bytes, size_t size, uint64_t room)
{
    uint8_t *input = malloc(size ? size : 1);
    memcpy(input, bytes, size);
    size_t used = 0;
    bool ok = true;
    for (bool moving = true; ok && moving;) {
        fa_frame_piece piece;
        ok = fa_deframer_next(&self->deframer, input + used, size - used, room, &piece, &self->err);
        assert_true(piece.bulk_size <= room);
        note(self, &piece);
        used += piece.consumed;
        moving = piece.consumed > 0 || piece.bulk_size > 0;
        fa_deframer_release(&self->deframer, &piece);
    }
    free(input);
    assert_true(!ok || used == size);
    return ok;
}

static fa_code finish(reader *self)
{
    fa_frame_piece piece = {0};
    if (self->err.code == FA_OK && fa_deframer_end(&self->deframer, &piece, &self->err)) {
        note(self, &piece);
    }
    fa_deframer_release(&self->deframer, &piece);
    fa_deframer_clear(&self->deframer);
    return self->err.code;
}

static fa_code read_split(reader *self, stream input, size_t first, size_t second, uint64_t room)
{
    if (feed(self, input.bytes, first, room) && feed(self, input.bytes + first, second - first, room)) {
        feed(self, input.bytes + second, input.size - second, room);
    }
    return finish(self);
}

static const stream mixed = STREAM("\0\0\0\0\5\x0a\3\x0a\1n"          /* a header */
                                   "\0\0\0\0\5\x12\3ghi"              /* a chunk */
                                   "\0\0\0\0\0"                       /* an empty message */
                                   "\0\0\0\0\2\x12\0"                 /* an empty chunk */
                                   "\0\0\0\0\6\x12\x82\x80\0jk"       /* a padded length */
                                   "\0\0\0\0\7\x12\1X\x12\2lm"        /* the field twice: the last wins */
                                   "\0\0\0\0\6\x78\1\x12\2no"         /* an unknown field before it */
                                   "\0\0\0\0\6\x12\2pq\x78\1"         /* and after it */
                                   "\0\0\0\0\x08\x12\1X\x0a\3\x0a\1z" /* a header replaces it */
                                   "\0\0\0\0\4\x92\0\1r");            /* a padded tag */

static void any_legal_encoding_reads_the_same_at_every_split(void **state)
{
    (void)state;
    static const uint64_t rooms[] = {1, 2, UINT64_MAX};
    for (size_t first = 0; first <= mixed.size; first++) {
        for (size_t second = first; second <= mixed.size; second++) {
            for (size_t i = 0; i < FA_COUNT(rooms); i++) {
                reader self;
                assert_int_equal(read_split(reader_for(&self, false, NULL), mixed, first, second, rooms[i]),
                                 FA_OK);
                assert_string_equal(self.trace, "<n>ghi<>jklmnopq<z>r");
            }
        }
    }
}

static void plain_bulk_is_not_copied_and_waits_for_room(void **state)
{
    (void)state;
    static const uint8_t input[] = "\0\0\0\0\5\x12\3ghi";
    reader self;
    fa_deframer *deframer = &reader_for(&self, false, NULL)->deframer;
    fa_frame_piece piece;
    assert_true(fa_deframer_next(deframer, input, 10, 0, &piece, &self.err));
    assert_int_equal(piece.consumed, 7);
    assert_int_equal(piece.bulk_size, 0);
    assert_true(fa_deframer_next(deframer, input + 7, 3, 2, &piece, &self.err));
    assert_ptr_equal(piece.bulk, input + 7);
    assert_int_equal(piece.bulk_size, 2);
    assert_int_equal(finish(&self), FA_MALFORMED);
}

static void bad_streams_fail_alike_at_every_split(void **state)
{
    (void)state;
    static const struct {
        stream input;
        fa_code code;
        const char *says;
    } cases[] = {
        {STREAM("\1\0\0\0\0"), FA_UNSUPPORTED, "compressed"},
        {STREAM("\2\0\0\0\0"), FA_MALFORMED, "flag"},
        {STREAM("\0\xff\xff\xff\xff"), FA_LIMIT_EXCEEDED, "1114112"},
        {STREAM("\0\0\x10\0\5\x12\x81\x80\x40"), FA_LIMIT_EXCEEDED, "1048576"},
        {STREAM("\0\0\0"), FA_MALFORMED, "middle"},
        {STREAM("\0\0\0\0\5\x12\3g"), FA_MALFORMED, "middle"},
        {STREAM("\0\0\0\0\5\x0a\3"), FA_MALFORMED, "middle"},
        {STREAM("\0\0\0\0\3\x12\5g"), FA_MALFORMED, "PushRequest"},
        {STREAM("\0\0\0\0\2\x12\x80"), FA_MALFORMED, "PushRequest"},
        {STREAM("\0\0\0\0\2\0\0"), FA_MALFORMED, "PushRequest"},
        {STREAM("\0\0\0\0\2\x08\1"), FA_MALFORMED, "PushRequest"},
        {STREAM("\0\0\0\0\5\x0a\3\x0a\1\xff"), FA_MALFORMED, "PushHeader.client"},
        {STREAM("\0\0\0\0\6\x0a\4\x0a\2n\0"), FA_MALFORMED, "NUL"},
        {STREAM("\0\0\0\0\x08\x0a\6\x42\4\x0a\2\xc0\x80"), FA_MALFORMED, "Tensor.name"},
    };
    for (size_t i = 0; i < FA_COUNT(cases); i++) {
        for (size_t cut = 0; cut <= cases[i].input.size; cut++) {
            reader self;
            assert_int_equal(read_split(reader_for(&self, false, NULL), cases[i].input, cut, cut, 9),
                             cases[i].code);
            assert_contains(self.err.message, cases[i].says);
        }
    }
}

static void a_single_request_comes_only_at_the_end(void **state)
{
    (void)state;
    reader self;
    assert_true(feed(reader_for(&self, true, NULL), mixed.bytes, 10, 0));
    assert_string_equal(self.trace, "");
    assert_int_equal(finish(&self), FA_OK);
    assert_string_equal(self.trace, "<n>");

    assert_int_equal(read_split(reader_for(&self, true, NULL), mixed, 0, 0, 0), FA_MALFORMED);
    assert_contains(self.err.message, "second");
    assert_int_equal(finish(reader_for(&self, true, NULL)), FA_MALFORMED);
    assert_contains(self.err.message, "none");
}

static void only_bytes_received_beyond_a_small_message_draw_on_the_quota(void **state)
{
    (void)state;
    static const uint8_t zeros[FA_RPC_SMALL_MESSAGE];
    fa_quota quota = {100000};
    reader self;
    assert_true(feed(reader_for(&self, false, &quota), "\0\0\x10\0\0", 5, 0));
    assert_true(feed(&self, zeros, sizeof zeros, 0));
    assert_int_equal(quota.room, 100000);
    assert_true(feed(&self, zeros, sizeof zeros, 0));
    assert_true(quota.room < 100000);
    while (feed(&self, zeros, sizeof zeros, 0)) {
        assert_true(quota.room >= 0);
    }
    assert_int_equal(finish(&self), FA_BUSY);
    assert_int_equal(quota.room, 100000);
}

static void a_message_that_unpacks_to_too_much_is_refused(void **state)
{
    (void)state;
    static uint8_t empty_tensors[FA_MIB];
    for (size_t i = 0; i < sizeof empty_tensors; i += 2) {
        empty_tensors[i] = 0x42;
    }
    fa_arena arena = {0};
    fa_error err;
    assert_null(fa_unpack(&fedagg__v1__push_header__descriptor, empty_tensors, FA_MIB, &arena, &err));
    fa_arena_clear(&arena);
    assert_int_equal(err.code, FA_LIMIT_EXCEEDED);
}

static void damaged_streams_read_the_same_whole_and_split(void **state)
{
    (void)state;
    unsigned seed = 1;
    for (int i = 0; i < 20000; i++) {
        char bytes[128];
        memcpy(bytes, mixed.bytes, mixed.size);
        for (int damage = 0; damage < 2; damage++) {
            bytes[(size_t)rand_r(&seed) % mixed.size] = (char)rand_r(&seed);
        }
        stream input = {bytes, mixed.size};
        size_t cut = (size_t)rand_r(&seed) % mixed.size;
        reader whole;
        reader split;
        assert_int_equal(read_split(reader_for(&whole, false, NULL), input, 0, 0, UINT64_MAX),
                         read_split(reader_for(&split, false, NULL), input, cut / 2, cut, 1));
        assert_memory_equal(whole.trace, split.trace, sizeof whole.trace);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_legal_encoding_reads_the_same_at_every_split),
        cmocka_unit_test(plain_bulk_is_not_copied_and_waits_for_room),
        cmocka_unit_test(bad_streams_fail_alike_at_every_split),
        cmocka_unit_test(a_single_request_comes_only_at_the_end),
        cmocka_unit_test(only_bytes_received_beyond_a_small_message_draw_on_the_quota),
        cmocka_unit_test(a_message_that_unpacks_to_too_much_is_refused),
        cmocka_unit_test(damaged_streams_read_the_same_whole_and_split),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
