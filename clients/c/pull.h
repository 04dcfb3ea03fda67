/* Every kind of pull in one call, for `fedagg pull`, which writes the values to a file as they come. It
 * blocks the thread that is using the client, and the caller owns the result. */
#pragma once

#include "clients/c/sink.h"

typedef struct {
    uint64_t version;         /* or FA_NEWEST */
    const char *const *names; /* none: all */
    size_t name_count;
    const fa_model *held; /* optional, as for fa_client_pull_since; not with names */
    fa_sink *sink;        /* optional; the result's tensors then have no values */
    bool only_for_deltas; /* nobody chose `held`, so it is ignored unless it can be the base of deltas */
    bool with_tokenizer;  /* its files come in the metadata */
} fa_pull_request;

/* `fetched` gets the bytes of tensors that came from the server. */
fa_model *fa_client_pull_as(fa_client *client, const fa_pull_request *request, uint64_t *fetched,
                            fa_error *err);
