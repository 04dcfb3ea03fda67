#include "rpc/aggregator.h"

#include <string.h>

#include "rpc/varint.h"

enum {
    CHUNK_FIELD = 2,                    /* of every message that has one */
    FIELD_OVERHEAD = 4,                 /* the tag and the length of a small message within another */
    LARGEST_NUMBER = 1 + FA_VARINT_MAX, /* with its tag */
};

#define METHOD(name, request, response) FA_METHOD("/fedagg.v1." name, fedagg__v1, request, response)
#define UPLOADS .streams_requests = true, .request_bulk = CHUNK_FIELD
#define DOWNLOADS .response_bulk = CHUNK_FIELD

const fa_method fa_method_push = {METHOD("Aggregator/Push", push_request, push_response), UPLOADS};
const fa_method fa_method_pull = {METHOD("Aggregator/Pull", pull_request, pull_response), DOWNLOADS};
const fa_method fa_method_wait = {METHOD("Aggregator/Wait", wait_request, wait_response)};
const fa_method fa_method_status = {METHOD("Aggregator/GetStatus", status_request, status)};
const fa_method fa_method_initialize = {METHOD("Aggregator/Initialize", init_request, init_response),
                                        UPLOADS};
const fa_method fa_method_await_run = {METHOD("Aggregator/AwaitRun", next_run_request, next_run_response)};
const fa_method fa_method_report = {METHOD("Aggregator/Report", report_request, report_response)};
const fa_method fa_method_history = {METHOD("Aggregator/GetHistory", history_request, history_response)};
const fa_method fa_method_secure_step = {METHOD("Aggregator/SecureStep", secure_request, secure_response)};

const fa_method fa_method_turn = {METHOD("Admin/AwaitTurn", turn_request, turn_response)};
const fa_method fa_method_release = {METHOD("Admin/Release", release_request, release_response)};
const fa_method fa_method_control = {METHOD("Admin/Control", control_request, control_response)};
const fa_method fa_method_read_audit = {METHOD("Admin/ReadAudit", audit_request, audit_response)};
const fa_method fa_method_start_run = {METHOD("Admin/StartRun", init_request, init_response), UPLOADS};
const fa_method fa_method_list_runs = {METHOD("Admin/ListRuns", run_list_request, run_list)};
const fa_method fa_method_stop_run = {METHOD("Admin/StopRun", run_request, run_response)};
const fa_method fa_method_delete_run = {METHOD("Admin/DeleteRun", run_request, run_response)};
const fa_method fa_method_await_close = {METHOD("Admin/AwaitClose", close_request, close_response)};
const fa_method fa_method_read_update = {METHOD("Admin/ReadUpdate", update_request, update_response),
                                         DOWNLOADS};
const fa_method fa_method_publish = {METHOD("Admin/Publish", push_request, push_response), UPLOADS};

fa_tensor fa_tensor_from_wire(const Fedagg__V1__Tensor *wire)
{
    return (fa_tensor){
        .name = wire->name,
        .dtype = (fa_dtype)wire->dtype,
        .rank = wire->n_shape,
        .shape = wire->shape,
        .layout = (fa_layout)wire->layout,
        .index_dtype = (fa_dtype)wire->index_dtype,
        .entries = wire->entries,
        .block = wire->block,
    };
}

Fedagg__V1__Tensor fa_tensor_to_wire(const fa_tensor *tensor)
{
    Fedagg__V1__Tensor wire = FEDAGG__V1__TENSOR__INIT;
    wire.name = (char *)tensor->name;
    wire.dtype = (Fedagg__V1__DType)tensor->dtype;
    wire.n_shape = tensor->rank;
    wire.shape = (uint64_t *)tensor->shape;
    wire.layout = (Fedagg__V1__Layout)tensor->layout;
    wire.index_dtype = (Fedagg__V1__DType)tensor->index_dtype;
    wire.entries = tensor->entries;
    wire.block = tensor->block;
    return wire;
}

/* A bound, since the exact size takes as long to work out as the packing does. */
static size_t largest_size(const Fedagg__V1__Tensor *tensor)
{
    size_t fields = fedagg__v1__tensor__descriptor.n_fields;
    return strlen(tensor->name) + (fields + tensor->n_shape) * LARGEST_NUMBER;
}

/* Gives `part` as many of the next `count` tensors as fit beside what it holds. */
static void fill(Fedagg__V1__PushHeader *part, Fedagg__V1__Tensor **tensors, size_t count)
{
    part->tensors = tensors;
    part->n_tensors = 0;
    part->more = true;
    size_t size = FIELD_OVERHEAD + protobuf_c_message_get_packed_size(&part->base);
    for (; part->n_tensors < count; part->n_tensors++) {
        size += FIELD_OVERHEAD + largest_size(tensors[part->n_tensors]);
        if (size > FA_RPC_SMALL_MESSAGE) {
            return;
        }
    }
    part->more = false;
}

void fa_call_send_push_header(fa_call *call, const Fedagg__V1__PushHeader *whole)
{
    Fedagg__V1__PushHeader part = *whole;
    Fedagg__V1__PushRequest request = FEDAGG__V1__PUSH_REQUEST__INIT;
    request.part_case = FEDAGG__V1__PUSH_REQUEST__PART_HEADER;
    request.header = &part;
    size_t sent = 0;
    do {
        fill(&part, whole->tensors + sent, whole->n_tensors - sent);
        fa_call_send(call, &request.base);
        sent += part.n_tensors;
        fedagg__v1__push_header__init(&part);
    } while (sent < whole->n_tensors);
}
