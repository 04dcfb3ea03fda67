/* gRPC's framing of every method's streams, both ways, and the headers' values. However a stream is cut up,
 * it must give the same messages, the same bulk and the same verdict.
 *
 * The input is a byte that picks the stream, a byte for the size of each read, a byte for the room for bulk,
 * and the stream. */
#include <stdlib.h>
#include <string.h>

#include "core/checked.h"
#include "core/digest.h"
#include "core/text.h"
#include "rpc/aggregator.h"
#include "rpc/deframer.h"
#include "rpc/status.h"
#include "tests/fuzz/support/input.h"

static const fa_method *const methods[] = {&fa_method_push,    &fa_method_pull,       &fa_method_wait,
                                           &fa_method_status,  &fa_method_initialize, &fa_method_report,
                                           &fa_method_history, &fa_method_secure_step};

typedef struct {
    ProtobufCBuffer base;
    fa_hasher *hasher;
} transcript;

static void append(ProtobufCBuffer *buffer, size_t size, const uint8_t *data)
{
    fa_hasher_add(((transcript *)buffer)->hasher, data, size);
}

/* Returns whether the piece held or consumed anything. */
static bool note(transcript *seen, fa_deframer *deframer, fa_frame_piece *piece)
{
    bool moved = piece->consumed > 0 || piece->bulk_size > 0 || piece->message;
    if (piece->message) {
        fa_hasher_add(seen->hasher, "message", sizeof "message");
        protobuf_c_message_pack_to_buffer(piece->message, &seen->base);
    }
    fa_hasher_add(seen->hasher, piece->bulk, piece->bulk_size);
    fa_deframer_release(deframer, piece);
    return moved;
}

static bool feed(transcript *seen, fa_deframer *deframer, fuzz_input read, uint64_t room, fa_error *err)
{
    while (read.size > 0 || fa_deframer_holds_bulk(deframer)) {
        fa_frame_piece piece;
        if (!fa_deframer_next(deframer, read.data, read.size, room, &piece, err)) {
            fa_deframer_release(deframer, &piece);
            return false;
        }
        fuzz_require(piece.consumed <= read.size && piece.bulk_size <= room, "a step keeps within bounds");
        fuzz_take(&read, piece.consumed);
        fuzz_require(note(seen, deframer, &piece), "with input and room there is progress");
    }
    return true;
}

static fa_digest transcribe(const fa_deframer_options *options, fuzz_input stream, size_t cut, uint64_t room)
{
    fa_error err = {0};
    transcript seen = {{append}, fa_hasher_create(&err)};
    fuzz_require_ok(seen.hasher, &err);
    fa_deframer deframer;
    fa_deframer_init(&deframer, options);
    bool ok = true;
    while (ok && stream.size > 0) {
        ok = feed(&seen, &deframer, fuzz_take(&stream, cut), room, &err);
    }
    fa_frame_piece last = {0};
    if (!ok || !fa_deframer_end(&deframer, &last, &err)) {
        fuzz_check_refusal(&err);
        fa_hasher_add(seen.hasher, err.message, strlen(err.message));
    }
    note(&seen, &deframer, &last);
    fa_deframer_clear(&deframer);
    fa_digest digest = fa_hasher_digest(seen.hasher);
    fa_hasher_free(seen.hasher);
    return digest;
}

static void test_stream(const fa_method *method, bool requests, fuzz_input input)
{
    size_t cut = (size_t)fuzz_take_byte(&input) + 1;
    uint64_t room = (uint64_t)fuzz_take_byte(&input) + 1;
    fa_quota quota = {FA_GIB};
    fa_deframer_options options = {.type = requests ? method->request : method->response,
                                   .bulk_field = requests ? method->request_bulk : method->response_bulk,
                                   .single = requests && !method->streams_requests,
                                   .quota = &quota};
    fuzz_require(fa_digest_equal(transcribe(&options, input, SIZE_MAX, UINT64_MAX),
                                 transcribe(&options, input, cut, room)),
                 "it does not matter how a stream is cut up");
    fuzz_require(quota.room == FA_GIB, "the quota gets everything back");
}

static void test_header_value(fuzz_input input)
{
    char *value = strndup((const char *)input.data, input.size);
    fuzz_require(value, "there is memory");
    char text[64];
    fa_percent_decode(value, text, sizeof text);
    fuzz_require(fa_text_is_plain(text), "a decoded message is plain text");
    char encoded[3 * sizeof text];
    char again[sizeof text];
    fa_percent_encode(text, encoded, sizeof encoded);
    fa_percent_decode(encoded, again, sizeof again);
    fuzz_require(strcmp(text, again) == 0, "plain text survives encoding");

    fuzz_require(fa_status_to_code(fa_status_parse(value)) < FA_CODE_COUNT, "any status has a code");
    (void)fa_content_type_is_grpc(value);
    uint64_t timeout;
    uint64_t formatted;
    fa_error err = {0};
    if (fa_timeout_parse(value, &timeout, &err)) {
        fuzz_require(fa_timeout_parse(fa_timeout_format(timeout).text, &formatted, &err) &&
                         formatted >= timeout,
                     "formatting a timeout rounds up");
    } else {
        fuzz_check_refusal(&err);
    }
    free(value);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_input input = {data, size};
    size_t choice = fuzz_take_byte(&input);
    if (choice / 2 < FA_COUNT(methods)) {
        test_stream(methods[choice / 2], choice % 2 == 0, input);
    } else {
        test_header_value(input);
    }
    return 0;
}
