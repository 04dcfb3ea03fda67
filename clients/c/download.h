/* Downloads one version, through as many Pull calls as it takes. It blocks the thread that is using the
 * client, and the caller owns the result. */
#pragma once

#include "clients/c/rebuild.h"
#include "clients/c/sink.h"

typedef struct {
    const fa_run_id *run;
    uint64_t version;         /* or FA_NEWEST */
    const char *const *names; /* none: all */
    size_t name_count;
    bool has_since;
    uint64_t since;    /* leave out what has not changed since this version */
    bool takes_deltas; /* from the version `since`; not with `memory` or `sink` */
    bool header_only;
    bool as_stored;  /* withheld tensors come as zeros */
    uint8_t *memory; /* for the values; NULL gives the model its own */
    uint64_t capacity;
    fa_sink *sink; /* optional; it gets the values, and the model has none */
    bool with_tokenizer;
} fa_wanted;

/* Only a whole version is checked against the digest. With `header_only`, the result's `model` is empty, and
 * `listed` has the metadata. On failure `result` is empty. */
bool fa_client_download(fa_client *client, const fa_wanted *wanted, fa_fetched *result, fa_error *err);

/* Whether the tensor of that name came as deltas. If so, `chain` borrows from the download. */
bool fa_fetched_chain(const fa_fetched *fetched, const char *name, fa_chain *chain);
