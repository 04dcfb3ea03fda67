#include "cli/shrink.h"

#include <stdlib.h>

/* ---- Options */

static bool read_fraction(const char *text, void *field, fa_error *err)
{
    char *end;
    double fraction = strtod(text, &end);
    *(double *)field = fraction;
    return (!*end && fraction > 0 && fraction <= 1) ||
           fa_fail(err, FA_INVALID, "expected a fraction above 0 and up to 1, such as 0.01, got '%.80s'",
                   text);
}

static const fa_choice wires[] = {{"f16", FA_F16}, {"bf16", FA_BF16}, {"int8", FA_I8}, {"int4", FA_I4}};

#define FIELD(member) offsetof(fa_shrink_settings, member)

// clang-format off
const fa_option fa_shrink_options[] = {
    {"delta", FA_OPTION_SWITCH, FIELD(delta),
     .help = "FILE's float tensors are differences from the round's model."},
    {"base", FA_OPTION_TEXT, FIELD(base), "FILE",
     .help = "The round's model, as it was pulled. Send the difference between FILE and this model."},
    {"sparse", FA_OPTION_SWITCH, FIELD(sparse),
     .help = "Send only the non-zero entries of a delta. Without --base, implies --delta."},
    {"top-k", FA_OPTION_CUSTOM, FIELD(top_k), "FRACTION", .read = read_fraction,
     .help = "Send only this fraction of each tensor's delta, choosing the entries of largest magnitude."},
    {"rows", FA_OPTION_SWITCH, FIELD(rows),
     .help = "Send only the non-zero rows of a delta. This suits embeddings."},
    {"wire", FA_OPTION_CHOICE, FIELD(wire), .choices = FA_REGISTRY("wire type", wires),
     .help = "Round floats to this type. int8 and int4 are for deltas, with a scale for each 256 or 128 values."},
    {"residual", FA_OPTION_TEXT, FIELD(residual), "FILE",
     .help = "Error feedback: store in this file what --top-k or --wire leaves unsent, and add it to the "
             "next round's delta."},
};
// clang-format on

bool fa_shrink_compresses(const fa_shrink_settings *settings)
{
    return settings->sparse || settings->rows || settings->top_k > 0 || settings->wire != FA_NO_DTYPE;
}

bool fa_shrink_is_wanted(const fa_shrink_settings *settings)
{
    return settings->base || fa_shrink_compresses(settings);
}

bool fa_shrink_sends_deltas(const fa_shrink_settings *settings)
{
    return settings->delta || settings->base || settings->sparse;
}

bool fa_shrink_check(const fa_shrink_settings *settings, fa_error *err)
{
    const char *layouts[] = {settings->sparse ? "--sparse" : NULL, settings->top_k > 0 ? "--top-k" : NULL,
                             settings->rows ? "--rows" : NULL, settings->wire == FA_I8 ? "--wire int8" : NULL,
                             settings->wire == FA_I4 ? "--wire int4" : NULL};
    const char *layout = NULL;
    for (size_t i = 0; i < FA_COUNT(layouts); i++) {
        if (layout && layouts[i]) {
            return fa_fail(err, FA_INVALID, "%s and %s cannot be combined; choose one", layout, layouts[i]);
        }
        layout = layout ? layout : layouts[i];
    }
    if (settings->delta && settings->base) {
        return fa_fail(
            err, FA_INVALID,
            "--delta and --base cannot be combined: the first is for a file of differences, and the "
            "second for one of full weights");
    }
    if (settings->residual && settings->top_k == 0 && settings->wire == FA_NO_DTYPE) {
        return fa_fail(err, FA_INVALID,
                       "--residual needs --top-k or --wire, as nothing else leaves anything unsent");
    }
    /* Full weights that were taken for a delta would pass every check, and ruin the model. */
    if ((layout || settings->residual) && !fa_shrink_sends_deltas(settings)) {
        return fa_fail(err, FA_INVALID,
                       "%s needs a delta: give --delta if FILE holds differences, or else --base with the "
                       "model that it was trained from",
                       layout ? layout : "--residual");
    }
    return true;
}

/* ---- Tensors */

static bool is_lossy(const fa_shrink_settings *settings)
{
    return settings->top_k > 0 || settings->wire != FA_NO_DTYPE;
}

static bool may_compress(const fa_shrunk *shrunk, const fa_tensor *tensor)
{
    return !shrunk->outline || fa_outline_may_compress(shrunk->outline, tensor->name);
}

static fa_compression compression_for(const fa_shrink_settings *settings, const fa_tensor *tensor)
{
    if (settings->wire == FA_I8 || settings->wire == FA_I4) {
        return (fa_compression){FA_BLOCKS, settings->wire};
    }
    fa_compression how = {.fraction = settings->top_k};
    if (settings->sparse || settings->top_k > 0) {
        how.layout = FA_SPARSE;
    } else if (settings->rows && tensor->rank > 1) {
        how.layout = FA_ROWS;
    }
    /* From one 16-bit type to the other there is only loss. */
    if (fa_dtype_size(tensor->dtype) > sizeof(uint16_t)) {
        how.dtype = settings->wire;
    }
    return how;
}

static bool changes_nothing(const fa_compression *how)
{
    return how->layout == FA_DENSE && how->dtype == FA_NO_DTYPE;
}

/* Adds `tensor`, or what compression makes of it. */
static bool add_compressed(fa_shrunk *shrunk, const fa_tensor *tensor, fa_error *err)
{
    fa_compression how = compression_for(shrunk->settings, tensor);
    if (!changes_nothing(&how)) {
        tensor = fa_compress_in(&shrunk->made, tensor, &how, err);
    }
    if (tensor) {
        shrunk->tensors[shrunk->count++] = *tensor;
    }
    return tensor != NULL;
}

/* The name under which the run has this tensor, which is another one if it is tied. */
static const char *first_name(const fa_shrunk *shrunk, const char *name)
{
    const fa_outline *outline = shrunk->outline;
    const fa_tensor *listed = outline ? fa_model_find(outline->model, name) : NULL;
    const char *tied_to = listed ? outline->details[listed - fa_model_tensors(outline->model)].tied_to : NULL;
    return tied_to ? tied_to : name;
}

/* A version in the state directory has a tied tensor under its first name only. */
static bool find_base(const fa_shrunk *shrunk, const char *name, const fa_tensor **base, fa_error *err)
{
    *base = shrunk->base ? fa_model_find(shrunk->base, name) : NULL;
    if (!shrunk->base || *base) {
        return true;
    }
    *base = fa_model_find(shrunk->base, first_name(shrunk, name));
    return *base ||
           fa_fail(err, FA_UNKNOWN_TENSOR, "--base %s has no tensor '%s'", shrunk->settings->base, name);
}

/* Nothing is left unsent, and nothing that a residual holds is added. */
static bool add_uncompressed(fa_shrunk *shrunk, const fa_tensor *tensor, fa_error *err)
{
    const fa_tensor *base;
    if (!find_base(shrunk, tensor->name, &base, err)) {
        return false;
    }
    tensor = base ? fa_delta_make_in(&shrunk->made, tensor, base, NULL, err) : tensor;
    if (tensor) {
        shrunk->tensors[shrunk->count++] = *tensor;
    }
    return tensor != NULL;
}

static bool add_delta(fa_shrunk *shrunk, const fa_tensor *tensor, fa_error *err)
{
    const fa_tensor *base;
    if (!find_base(shrunk, tensor->name, &base, err)) {
        return false;
    }
    /* A delta is at least f32, so --wire changes it even if the file has 16-bit values. */
    fa_compression how =
        compression_for(shrunk->settings, &(fa_tensor){.dtype = FA_F32, .rank = tensor->rank});
    fa_tensor_pool *pool =
        shrunk->settings->residual || changes_nothing(&how) ? &shrunk->made : &shrunk->working;
    fa_tensor_pool_reset(&shrunk->working);
    const char *name = first_name(shrunk, tensor->name); /* tied names have one residual */
    fa_tensor *delta = fa_delta_make_in(pool, tensor, base, fa_residual_owed(&shrunk->residual, name), err);
    if (!delta || !add_compressed(shrunk, delta, err)) {
        return false;
    }
    const fa_tensor *sent = &shrunk->tensors[shrunk->count - 1];
    if (shrunk->settings->residual) { /* which comes with --top-k or --wire, so `sent` is a copy */
        fa_delta_deduct(delta, sent);
        fa_tensor unsent = *delta;
        unsent.name = name;
        return fa_residual_leave(&shrunk->residual, &unsent, err);
    }
    return true;
}

static bool add_tensor(fa_shrunk *shrunk, const fa_tensor *tensor, fa_error *err)
{
    if (!fa_dtype_is_float(tensor->dtype)) {
        shrunk->tensors[shrunk->count++] = *tensor;
        return true;
    }
    if (is_lossy(shrunk->settings) && !may_compress(shrunk, tensor)) {
        return add_uncompressed(shrunk, tensor, err);
    }
    return shrunk->base || shrunk->settings->residual ? add_delta(shrunk, tensor, err)
                                                      : add_compressed(shrunk, tensor, err);
}

bool fa_shrunk_fill(fa_shrunk *shrunk, const fa_model *file, const fa_outline *outline, fa_error *err)
{
    if (outline && outline->statistics_unknown && is_lossy(shrunk->settings)) {
        return fa_fail(err, FA_INVALID,
                       "%s could make a running variance negative, and the run's tensors are named only by "
                       "position, so nothing says which are statistics; leave it out, or start a run whose "
                       "--statistics names them or says none",
                       shrunk->settings->top_k > 0 ? "--top-k" : "--wire");
    }
    shrunk->outline = outline;
    size_t count = fa_model_count(file);
    shrunk->tensors = calloc(count + 1, sizeof *shrunk->tensors);
    if (!shrunk->tensors) {
        return fa_fail_memory(err);
    }
    for (size_t i = 0; i < count; i++) {
        const fa_tensor *tensor = &fa_model_tensors(file)[i];
        if (!(outline && fa_outline_ignores(outline, tensor->name)) && !add_tensor(shrunk, tensor, err)) {
            return false;
        }
    }
    fa_tensor_pool_clear(&shrunk->working);
    return true;
}

void fa_shrunk_clear(fa_shrunk *shrunk)
{
    fa_residual_close(&shrunk->residual);
    fa_tensor_pool_clear(&shrunk->made);
    fa_tensor_pool_clear(&shrunk->working);
    free(shrunk->tensors);
}
