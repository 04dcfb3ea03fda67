/* An intake is a call that takes in one update, through the steps below. Any step can end in a refusal, and
 * none before the last leaves a trace. It is an exchange, so it runs on its call's event loop.
 *
 *     DESCRIBE  the header's messages are matched to the model and to kernels
 *     PRECHECK  the run says whether it wants the update
 *     RESUME    the call takes over what an earlier call left, if there is any
 *     QUEUE     or else the budget finds room for the update
 *     RECEIVE   the payload comes, as fast as its stage can take it
 *     CHECK     its file is completed, and its values are validated
 *     SUBMIT    the run gives it a place
 *     COMMIT    another thread stores it, and the receipt follows
 *
 * intake.c takes the steps, and intake_input.c reads the client's messages. An fa_intake_type says what the
 * update is for: push.c and publish.c each have one. */
#pragma once

#include "server/api/grpc/push_wire.h"
#include "server/ingest/upload.h"

typedef enum {
    FA_INTAKE_DESCRIBE,
    FA_INTAKE_PRECHECK,
    FA_INTAKE_RESUME,
    FA_INTAKE_QUEUE,
    FA_INTAKE_RECEIVE,
    FA_INTAKE_CHECK,
    FA_INTAKE_SUBMIT,
    FA_INTAKE_COMMIT,
} fa_intake_step;

typedef struct fa_intake fa_intake;

typedef struct {
    fa_exchange_type exchange; /* from FA_INTAKE_EXCHANGE */
    /* Makes upload.update from the first header message. The tensors are added later. */
    bool (*begin)(fa_intake *intake, const Fedagg__V1__PushHeader *header, fa_error *err);
    /* May refuse the whole header. It is optional. */
    bool (*admit)(fa_intake *intake, fa_error *err);
    /* These two keep the contracts of fa_run_precheck and fa_run_submit. */
    fa_round_actions (*precheck)(fa_intake *intake, bool knows_digest, fa_version **base, fa_error *err);
    fa_round_actions (*submit)(fa_intake *intake, fa_error *err);
} fa_intake_type;

/* It is the first member of the call's own struct, if there is one. */
struct fa_intake {
    fa_exchange exchange;
    const fa_intake_type *type; /* set by the first header message */
    fa_intake_step step;
    fa_upload upload;
    fa_upload_id id; /* an upload without one cannot be resumed */
    fa_upload_slot *upload_slot;
    bool resume, refused;
    bool durable; /* what its receipt will say */
    uint64_t opened_at, queued_at, progress_at;
    uint64_t charged_disk;
    bool ended, validated;

    bool has_digest;
    fa_digest digest;

    /* The transport may always deliver one byte more than there is room for, so that a chunk out of place is
     * seen and refused, and does not wait for ever. This is that byte, if it came before the admission. */
    bool has_early_byte;
    uint8_t early_byte;
};

bool fa_intake_read(fa_exchange *exchange, const ProtobufCMessage *message, fa_error *err);
bool fa_intake_read_bulk(fa_exchange *exchange, const uint8_t *data, size_t size, fa_error *err);
bool fa_intake_read_end(fa_exchange *exchange, fa_error *err);
void fa_intake_advance(fa_exchange *exchange);
void fa_intake_returned(fa_exchange *exchange);
void fa_intake_wind_down(fa_exchange *exchange);

#define FA_INTAKE_EXCHANGE(call_name, call_struct)                                                           \
    {                                                                                                        \
        .name = (call_name), .first_phase = "Admit", .size = sizeof(call_struct), .read = fa_intake_read,    \
        .read_bulk = fa_intake_read_bulk, .read_end = fa_intake_read_end, .advance = fa_intake_advance,      \
        .returned = fa_intake_returned, .wind_down = fa_intake_wind_down                                     \
    }

/* Sends a refusal, and ends the call. */
void fa_intake_refuse(fa_intake *self, const fa_error *why);
