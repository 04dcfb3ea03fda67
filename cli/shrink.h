/* The options with which `push` sends less, and the compressed tensors that it sends in place of the file's.
 * An fa_shrunk owns the tensors that it makes, and borrows the others. Only the main thread uses it. */
#pragma once

#include "cli/residual.h"
#include "clients/c/compress.h"
#include "server/base/options/options.h"

typedef struct {
    bool delta, sparse, rows;
    double top_k;  /* 0 if it was not given */
    fa_dtype wire; /* FA_I8 and FA_I4 stand for blocks */
    const char *base, *residual;
} fa_shrink_settings;

extern const fa_option fa_shrink_options[7];

/* Refuses options that cannot combine. */
bool fa_shrink_check(const fa_shrink_settings *settings, fa_error *err);
/* Whether any option but --delta and --base is given. */
bool fa_shrink_compresses(const fa_shrink_settings *settings);
/* If not, the file's tensors go as they are. */
bool fa_shrink_is_wanted(const fa_shrink_settings *settings);
bool fa_shrink_sends_deltas(const fa_shrink_settings *settings);

/* Zeroed, it is empty. */
typedef struct {
    const fa_shrink_settings *settings;
    const fa_model *base; /* optional */
    fa_residual residual; /* optional */

    const fa_outline *outline;
    fa_tensor *tensors;
    size_t count;
    fa_tensor_pool made;    /* what `tensors` and the residual point into */
    fa_tensor_pool working; /* the delta of one tensor, if only its compressed form is kept */
} fa_shrunk;

/* Fills in `tensors` from the file's, less those that the server ignores. Running statistics lose nothing.
 * `outline` may be NULL. */
bool fa_shrunk_fill(fa_shrunk *shrunk, const fa_model *file, const fa_outline *outline, fa_error *err);
void fa_shrunk_clear(fa_shrunk *shrunk);
