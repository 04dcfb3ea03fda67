/* Takes in a first model for Initialize and StartRun. The client sends a header, gets an admission, and then
 * sends chunks and a digest. An upload belongs to its call, and is used on that call's event loop unless a
 * comment says otherwise. */
#pragma once

#include "rpc/aggregator.h"
#include "server/model/roles.h"
#include "server/run/options/options.h"

/* A zeroed upload is empty. */
typedef struct fa_model_upload {
    /* Until it has been admitted: every name in the header, and the roles that the header gives them. */
    fa_model *listed;
    uint64_t listed_bytes; /* roughly, the memory that they take */
    json_t *tied, *statistics;
    bool takes_roles, marks_statistics;

    fa_model *model; /* NULL until it has been admitted; each tied tensor is in it once */
    fa_roles roles;
    uint64_t size, received; /* of the chunks */
    size_t tensor;           /* that the next byte belongs to */
    uint64_t within_tensor;
    fa_hasher *hasher;
    bool has_digest;
    fa_digest digest;
} fa_model_upload;

/* Reads one header message. After the last, it admits the model if a run with those options can take it. */
bool fa_model_upload_describe(fa_model_upload *upload, const Fedagg__V1__InitHeader *header,
                              const fa_run_options *config, const fa_schema_rules *rules, fa_call *call,
                              fa_error *err);
/* Reads any message that is not an expected header. */
bool fa_model_upload_read_message(fa_model_upload *upload, const Fedagg__V1__InitRequest *request,
                                  fa_error *err);
bool fa_model_upload_read_bulk(fa_model_upload *upload, const uint8_t *data, size_t size, fa_error *err);
bool fa_model_upload_read_end(const fa_model_upload *upload, fa_error *err);

/* Makes the checks that read the values. It is slow, so a disk worker calls it. */
bool fa_model_upload_check(const fa_model_upload *upload, const fa_run_options *config,
                           const fa_factory *factory, fa_error *err);
void fa_model_upload_clear(fa_model_upload *upload);

/* Sends the call's last message. */
void fa_model_upload_send_result(fa_call *call, const char *run_id, bool supplied);
