/* Errors: a code, and a sentence for a person.
 *
 * A function that can fail takes an `fa_error *` last, and returns false or NULL after filling it in.
 * On success it leaves the error alone. */
#pragma once

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Each code with its stable name, which is also a refusal's reason on the wire. Add new rows last. */
#define FA_CODES(X)                                                                                          \
    X(FA_OK, "ok")                                                                                           \
    X(FA_INVALID, "invalid") /* an argument, option or file that makes no sense */                           \
    X(FA_NO_MEMORY, "no_memory")                                                                             \
    X(FA_IO, "io") /* the system refused a file or socket operation */                                       \
    X(FA_NOT_FOUND, "not_found")                                                                             \
    X(FA_CORRUPT, "corrupt") /* stored data fails its checks */                                              \
    X(FA_UNSUPPORTED, "unsupported")                                                                         \
    X(FA_UNAVAILABLE, "unavailable") /* the peer cannot be reached, or is stopping */                        \
    X(FA_TIMEOUT, "timeout")                                                                                 \
    X(FA_CANCELLED, "cancelled")                                                                             \
    X(FA_MALFORMED, "malformed") /* the peer broke the protocol */                                           \
    X(FA_LIMIT_EXCEEDED, "limit_exceeded")                                                                   \
    X(FA_BUSY, "busy")                     /* no room now: try again later */                                \
    X(FA_STORAGE_FAILED, "storage_failed") /* the server's disk is full or failing: try again later */       \
    X(FA_WRONG_RUN, "wrong_run")                                                                             \
    X(FA_STALE_ROUND, "stale_round")                                                                         \
    X(FA_FUTURE_ROUND, "future_round")                                                                       \
    X(FA_WRONG_BASE, "wrong_base")                                                                           \
    X(FA_RUN_FINISHED, "run_finished")                                                                       \
    X(FA_ALREADY_COUNTED, "already_counted") /* with a different update */                                   \
    X(FA_BAD_NAME, "bad_name")                                                                               \
    X(FA_BAD_WEIGHT, "bad_weight")                                                                           \
    X(FA_BAD_METRIC, "bad_metric")                                                                           \
    X(FA_UNKNOWN_TENSOR, "unknown_tensor")                                                                   \
    X(FA_REPEATED_TENSOR, "repeated_tensor")                                                                 \
    X(FA_SHAPE_MISMATCH, "shape_mismatch")                                                                   \
    X(FA_TYPE_MISMATCH, "type_mismatch")                                                                     \
    X(FA_NO_KERNEL, "no_kernel")                                                                             \
    X(FA_FROZEN_TENSOR, "frozen_tensor")                                                                     \
    X(FA_NON_FINITE, "non_finite")                                                                           \
    X(FA_OUT_OF_RANGE, "out_of_range") /* a value that could overflow the sum or the model's type */         \
    X(FA_BAD_INDEX, "bad_index")       /* out of range, or repeated */                                       \
    X(FA_SIZE_MISMATCH, "size_mismatch")                                                                     \
    X(FA_DIGEST_MISMATCH, "digest_mismatch")                                                                 \
    X(FA_NO_MODEL, "no_model")               /* the daemon is waiting for a client to supply version 0 */    \
    X(FA_INCOMPLETE, "incomplete")           /* the update lacks something that the run's rule needs */      \
    X(FA_NOT_SELECTED, "not_selected")       /* the client has no place in this round's cohort */            \
    X(FA_PAUSED, "paused")                   /* an admin is holding the run: try again later */              \
    X(FA_UNAUTHENTICATED, "unauthenticated") /* the credentials are missing, wrong or revoked */             \
    X(FA_UNSAFE, "unsafe")                   /* going on could expose the update, by the site's own limits */

typedef enum {
#define FA_CODE_ENUM(code, name) code,
    FA_CODES(FA_CODE_ENUM)
#undef FA_CODE_ENUM
    FA_CODE_COUNT
} fa_code;

typedef struct {
    fa_code code;
    char message[1024]; /* UTF-8, with no control characters */
} fa_error;

const char *fa_code_name(fa_code code);
fa_code fa_code_from_name(const char *name, fa_code fallback);

void fa_error_set(fa_error *err, fa_code code, const char *format, ...) __attribute__((format(printf, 3, 4)));
/* FA_IO (or FA_NOT_FOUND, FA_NO_MEMORY), with ": " and the text of errno after the message. */
void fa_error_set_errno(fa_error *err, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Puts some context and ": " before the message, and keeps the code. */
void fa_error_prefix(fa_error *err, const char *format, ...) __attribute__((format(printf, 2, 3)));

static inline bool fa_failed(void)
{
    return false;
}

/* The same three, giving false, so that a caller can write `return fa_fail(...)`. They are macros so that
 * compilers and analysers see the result. */
#define fa_fail(...) (fa_error_set(__VA_ARGS__), fa_failed())
#define fa_fail_errno(...) (fa_error_set_errno(__VA_ARGS__), fa_failed())
#define fa_fail_within(...) (fa_error_prefix(__VA_ARGS__), fa_failed())
#define fa_fail_memory(err) fa_fail((err), FA_NO_MEMORY, "out of memory")

#ifdef __cplusplus
}
#endif
