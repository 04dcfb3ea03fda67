/* Converts a call's status and deadline to and from gRPC's headers. These functions keep no state. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "fedagg/error.h"

typedef enum {
    FA_GRPC_OK,
    FA_GRPC_CANCELLED,
    FA_GRPC_UNKNOWN,
    FA_GRPC_INVALID_ARGUMENT,
    FA_GRPC_DEADLINE_EXCEEDED,
    FA_GRPC_NOT_FOUND,
    FA_GRPC_ALREADY_EXISTS,
    FA_GRPC_PERMISSION_DENIED,
    FA_GRPC_RESOURCE_EXHAUSTED,
    FA_GRPC_FAILED_PRECONDITION,
    FA_GRPC_ABORTED,
    FA_GRPC_OUT_OF_RANGE,
    FA_GRPC_UNIMPLEMENTED,
    FA_GRPC_INTERNAL,
    FA_GRPC_UNAVAILABLE,
    FA_GRPC_DATA_LOSS,
    FA_GRPC_UNAUTHENTICATED,
} fa_grpc_status;

fa_grpc_status fa_status_from_code(fa_code code);
/* The nearest code, for a status that came with no `fedagg-reason`. */
fa_code fa_status_to_code(fa_grpc_status status);
fa_grpc_status fa_status_parse(const char *text); /* FA_GRPC_UNKNOWN if it is not a status */

/* Both cut the text short to fit `capacity`. Decoding leaves a bad escape as it is, and gives plain text. */
void fa_percent_encode(const char *text, char *encoded, size_t capacity);
void fa_percent_decode(const char *encoded, char *text, size_t capacity);

typedef struct {
    char text[24];
} fa_timeout_text;

/* In nanoseconds. Formatting rounds up, and parsing stops at UINT64_MAX. */
fa_timeout_text fa_timeout_format(uint64_t timeout);
bool fa_timeout_parse(const char *text, uint64_t *timeout, fa_error *err);

bool fa_content_type_is_grpc(const char *type);
