/* Takes a download's bytes as they come, in place of a model's memory. The caller of the download owns the
 * sink, whose functions run on the thread that is using the client. */
#pragma once

#include "clients/c/client.h"

typedef struct fa_sink {
    /* The bytes of `fetched->model` follow, in order. A further call discards all that came before it. */
    bool (*begin)(struct fa_sink *sink, const fa_fetched *fetched, fa_error *err);
    /* The digest is checked last, so the bytes must not be used until the download has succeeded. */
    bool (*append)(struct fa_sink *sink, const void *data, size_t size, fa_error *err);
} fa_sink;
