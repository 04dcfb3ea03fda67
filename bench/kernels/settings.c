#include "settings.h"

#include "core/checked.h"
#include "kernels/fedavg/sweep.h"
#include "kernels/sample.h"

#define FIELD(member) offsetof(settings, member)

enum {
    QUICK_VALUES = 200000
};

/* clang-format off */
static const fa_option options[] = {
    {"filter", FA_OPTION_TEXT, FIELD(filter), .placeholder = "TEXT",
     .help = "Only the kernels with this in their name, back end or instruction set. A | separates choices."},
    {"skip-reference", FA_OPTION_SWITCH, FIELD(skip_reference),
     .help = "Leave out the reference kernels, which are slow."},
    {"values", FA_OPTION_COUNT, FIELD(values), .fallback = "25500000", .min = 1, .max = INT32_MAX,
     .help = "Elements in the tensor."},
    {"updates", FA_OPTION_COUNT, FIELD(updates), .fallback = "16", .min = 1, .max = FA_SAMPLE_MAX_UPDATES,
     .help = "Updates to fold or check."},
    {"batch", FA_OPTION_COUNT, FIELD(batch), .fallback = "8", .min = 1, .max = FA_MAX_BATCH,
     .help = "Dense updates in one pass over the sum."},
    {"sweep", FA_OPTION_COUNT, FIELD(sweep), .fallback = "16", .min = 1, .max = FA_MAX_SWEEP,
     .help = "Sparse updates in one pass over the sum, with --ascending."},
    {"piece", FA_OPTION_COUNT, FIELD(piece), .fallback = "32768", .min = 1, .max = INT32_MAX,
     .help = "Values in one launch: a multiple of --block."},
    {"sparsity", FA_OPTION_COUNT, FIELD(sparsity), .fallback = "100", .min = 1, .max = INT32_MAX,
     .help = "Sparse updates hold one element or row in this many, in random order."},
    {"ascending", FA_OPTION_SWITCH, FIELD(ascending),
     .help = "Put their indices in order, which lets a batch of sparse updates be folded in one sweep."},
    {"fractional-weights", FA_OPTION_SWITCH, FIELD(fractional_weights),
     .help = "Use weights such as clipping makes, not whole numbers of samples."},
    {"width", FA_OPTION_COUNT, FIELD(width), .fallback = "128", .min = 1, .max = INT32_MAX,
     .help = "Values in a row."},
    {"block", FA_OPTION_COUNT, FIELD(block), .fallback = "256", .min = FA_MIN_BLOCK, .max = FA_MAX_BLOCK,
     .help = "Values for each scale, in blockwise i8 and i4."},
    {"repeats", FA_OPTION_COUNT, FIELD(repeats), .fallback = "5", .min = 1, .max = MAX_REPEATS,
     .help = "Tries of each kernel, of which the best counts. A kernel gets no more after two seconds."},
    {"quick", FA_OPTION_SWITCH, FIELD(quick),
     .help = "A check that all works: one try, with at most 200000 values."},
    {"json", FA_OPTION_SWITCH, FIELD(json), .help = "Print JSON, not a table."},
};
/* clang-format on */

static bool finish(void *context, fa_error *err)
{
    settings *self = context;
    if (self->quick) {
        self->values = fa_min(self->values, QUICK_VALUES);
        self->repeats = 1;
    }
    return self->piece % self->block == 0 ||
           fa_fail(err, FA_INVALID, "--piece must be a multiple of --block");
}

const fa_syntax settings_syntax = {
    .command = "fedagg-bench-kernels",
    .standalone = true,
    .usage = "[options]",
    .about = "Measure each kernel that this CPU can run, on one thread, beside plain memory reading.",
    .examples = "  bench/run-kernels --filter 'FedAvg(f32, f64, dense)'\n"
                "  bench/run-kernels --filter blas --batch 4 --json\n",
    .groups = {{"Options", FA_REGISTRY("option", options)}},
    .finish = finish,
};
