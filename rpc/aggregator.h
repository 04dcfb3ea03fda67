/* The methods of the services in fedagg.proto, and the conversions that both ends need. The methods are
 * constants, which any thread may use. */
#pragma once

#include "core/digest.h"
#include "fedagg/tensor.h"
#include "fedagg/v1/fedagg.pb-c.h"
#include "rpc/call.h"

extern const fa_method fa_method_push, fa_method_pull, fa_method_wait, fa_method_status, fa_method_initialize,
    fa_method_report, fa_method_history, fa_method_secure_step;
extern const fa_method fa_method_await_close, fa_method_read_update, fa_method_publish, fa_method_turn,
    fa_method_release;
extern const fa_method fa_method_control, fa_method_read_audit;
extern const fa_method fa_method_await_run, fa_method_start_run, fa_method_list_runs, fa_method_stop_run,
    fa_method_delete_run;

/* Each result borrows the name and shape. A tensor from the wire still needs fa_tensor_measure. */
fa_tensor fa_tensor_from_wire(const Fedagg__V1__Tensor *wire);
Fedagg__V1__Tensor fa_tensor_to_wire(const fa_tensor *tensor);

/* It borrows the digest. */
static inline ProtobufCBinaryData fa_digest_as_bytes(const fa_digest *digest)
{
    return (ProtobufCBinaryData){sizeof digest->bytes, (uint8_t *)digest->bytes};
}

/* In messages small enough that the server never refuses one for want of memory. */
void fa_call_send_push_header(fa_call *call, const Fedagg__V1__PushHeader *whole);
