/* The server's answers in their public form. Each is a view into a kept copy of its message. */
#pragma once

#include "fedagg/client.h"
#include "rpc/aggregator.h"

/* Zeroed, it is empty. */
typedef struct {
    ProtobufCMessage *message;
    struct fa_kept_array *arrays; /* those of the view that have no twin in the message */
} fa_kept;

void fa_kept_clear(fa_kept *kept);

/* The view comes first, so that the pointer that the caller was given leads back to the message. */
typedef struct {
    fa_receipt view;
    fa_kept kept;
} fa_kept_receipt;

typedef struct {
    fa_refusal view;
    fa_kept kept;
} fa_kept_refusal;

typedef struct {
    fa_status view;
    fa_kept kept;
} fa_kept_status;

/* Each replaces what was kept before, and leaves nothing on failure. Text is made safe to print. */
bool fa_keep_receipt(fa_kept_receipt *receipt, const Fedagg__V1__Receipt *message, fa_error *err);
bool fa_keep_refusal(fa_kept_refusal *refusal, const Fedagg__V1__Refusal *message, fa_error *err);
bool fa_keep_status(fa_kept_status *status, const Fedagg__V1__Status *message, fa_error *err);
