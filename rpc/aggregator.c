#include "rpc/aggregator.h"

#include <string.h>

#include "rpc/varint.h"

enum {
    CHUNK_FIELD = 2,                    /* of every message that has one */
    FIELD_OVERHEAD = 4,                 /* the tag and the length of a small message within another */
    LARGEST_NUMBER = 1 + FA_VARINT_MAX, /* with its tag */
};

const fa_method fa_method_push = {
    .path = "/fedagg.v1.Aggregator/Push",
    .request = &fedagg__v1__push_request__descriptor,
    .response = &fedagg__v1__push_response__descriptor,
    .streams_requests = true,
    .request_bulk = CHUNK_FIELD,
};

const fa_method fa_method_pull = {
    .path = "/fedagg.v1.Aggregator/Pull",
    .request = &fedagg__v1__pull_request__descriptor,
    .response = &fedagg__v1__pull_response__descriptor,
    .response_bulk = CHUNK_FIELD,
};

const fa_method fa_method_wait = {
    .path = "/fedagg.v1.Aggregator/Wait",
    .request = &fedagg__v1__wait_request__descriptor,
    .response = &fedagg__v1__wait_response__descriptor,
};

const fa_method fa_method_status = {
    .path = "/fedagg.v1.Aggregator/GetStatus",
    .request = &fedagg__v1__status_request__descriptor,
    .response = &fedagg__v1__status__descriptor,
};

const fa_method fa_method_turn = {
    .path = "/fedagg.v1.Admin/AwaitTurn",
    .request = &fedagg__v1__turn_request__descriptor,
    .response = &fedagg__v1__turn_response__descriptor,
};

const fa_method fa_method_release = {
    .path = "/fedagg.v1.Admin/Release",
    .request = &fedagg__v1__release_request__descriptor,
    .response = &fedagg__v1__release_response__descriptor,
};

const fa_method fa_method_control = {
    .path = "/fedagg.v1.Admin/Control",
    .request = &fedagg__v1__control_request__descriptor,
    .response = &fedagg__v1__control_response__descriptor,
};

const fa_method fa_method_read_audit = {
    .path = "/fedagg.v1.Admin/ReadAudit",
    .request = &fedagg__v1__audit_request__descriptor,
    .response = &fedagg__v1__audit_response__descriptor,
};

const fa_method fa_method_initialize = {
    .path = "/fedagg.v1.Aggregator/Initialize",
    .request = &fedagg__v1__init_request__descriptor,
    .response = &fedagg__v1__init_response__descriptor,
    .streams_requests = true,
    .request_bulk = CHUNK_FIELD,
};

const fa_method fa_method_await_run = {
    .path = "/fedagg.v1.Aggregator/AwaitRun",
    .request = &fedagg__v1__next_run_request__descriptor,
    .response = &fedagg__v1__next_run_response__descriptor,
};

const fa_method fa_method_start_run = {
    .path = "/fedagg.v1.Admin/StartRun",
    .request = &fedagg__v1__init_request__descriptor,
    .response = &fedagg__v1__init_response__descriptor,
    .streams_requests = true,
    .request_bulk = CHUNK_FIELD,
};

const fa_method fa_method_list_runs = {
    .path = "/fedagg.v1.Admin/ListRuns",
    .request = &fedagg__v1__run_list_request__descriptor,
    .response = &fedagg__v1__run_list__descriptor,
};

const fa_method fa_method_stop_run = {
    .path = "/fedagg.v1.Admin/StopRun",
    .request = &fedagg__v1__run_request__descriptor,
    .response = &fedagg__v1__run_response__descriptor,
};

const fa_method fa_method_delete_run = {
    .path = "/fedagg.v1.Admin/DeleteRun",
    .request = &fedagg__v1__run_request__descriptor,
    .response = &fedagg__v1__run_response__descriptor,
};

const fa_method fa_method_report = {
    .path = "/fedagg.v1.Aggregator/Report",
    .request = &fedagg__v1__report_request__descriptor,
    .response = &fedagg__v1__report_response__descriptor,
};

const fa_method fa_method_history = {
    .path = "/fedagg.v1.Aggregator/GetHistory",
    .request = &fedagg__v1__history_request__descriptor,
    .response = &fedagg__v1__history_response__descriptor,
};

const fa_method fa_method_await_close = {
    .path = "/fedagg.v1.Admin/AwaitClose",
    .request = &fedagg__v1__close_request__descriptor,
    .response = &fedagg__v1__close_response__descriptor,
};

const fa_method fa_method_read_update = {
    .path = "/fedagg.v1.Admin/ReadUpdate",
    .request = &fedagg__v1__update_request__descriptor,
    .response = &fedagg__v1__update_response__descriptor,
    .response_bulk = CHUNK_FIELD,
};

const fa_method fa_method_publish = {
    .path = "/fedagg.v1.Admin/Publish",
    .request = &fedagg__v1__push_request__descriptor,
    .response = &fedagg__v1__push_response__descriptor,
    .streams_requests = true,
    .request_bulk = CHUNK_FIELD,
};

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
