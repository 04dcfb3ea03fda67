/* The frontend of each op, which says what can be known from a header alone, before any payload or kernel.
 * Frontends are constant and keep no state, so any thread may call them. */
#pragma once

#include "kernels/factory.h"
#include "kernels/sample.h"

#define FA_OP_COLLAPSE "Collapse"
#define FA_OP_FEDAVG "FedAvg"
#define FA_OP_MEAN "Mean"
#define FA_OP_MERGE "Merge"
#define FA_OP_PEAK "Peak"

/* One tensor's part in an op. Frontends read descriptions, never data. */
typedef struct {
    const fa_tensor *model; /* as the model has it; Peak does without */
    const fa_tensor *sent;  /* as it comes; Mean does without */
    fa_dtype accumulate;    /* FA_F64 or FA_F32: what floats are summed in */
    double weight;
    bool delta; /* the update's flag, which only dense floats use */
    bool frozen;
    bool binned; /* f64 sums are kept binned until the round closes */
} fa_operands;

typedef struct {
    fa_params params; /* for fa_factory_match */
    fa_extent extent; /* of `sent`, or else of `model` */
    bool is_delta;
} fa_abstract;

/* A result that needs no launch. */
typedef enum {
    FA_VALUE_UNKNOWN,     /* a kernel must run */
    FA_VALUE_UNCHANGED,   /* frozen, or an abstention: the sum and the totals stay */
    FA_VALUE_TOTALS_ONLY, /* an empty delta or tensor: the sum stays, and the weight counts */
} fa_known_value;

typedef struct {
    const char *name;

    /* Fails as fa_tensor_measure does, or with FA_SHAPE_MISMATCH or FA_TYPE_MISMATCH, in a sentence that
     * names the tensor with what was expected and what came. */
    bool (*infer_abstract)(const fa_operands *operands, fa_abstract *abstract, fa_error *err);

    /* Fills in a sample's arrays and figures from its params-info and plan. */
    bool (*make_sample)(fa_sample *sample, fa_error *err);
    /* The two evaluators, which each leave their result in the sample's output. The first works from the op's
     * definition, and shares no code with any kernel. The second launches a kernel as the server would. */
    void (*evaluate_reference)(fa_sample *sample);
    void (*evaluate_kernel)(fa_sample *sample, const fa_kernel *kernel);
} fa_op;

const fa_op *fa_op_find(const char *name); /* or NULL */

bool fa_check_sent_shape(const fa_tensor *model, const fa_tensor *sent, fa_error *err);

/* The whole frontend of an op that takes only dense f64, and whose kernels have these params. */
bool fa_infer_dense_f64(const char *op, fa_params params, const fa_tensor *sent, fa_abstract *abstract,
                        fa_error *err);

/* What a tensor of the model is summed in: `accumulate` for floats, FA_EXACT for 64-bit integers, else f64.
 */
fa_dtype fa_sum_dtype(fa_dtype model, fa_dtype accumulate);
/* What updates are folded into while the round is open: that, or FA_BINNED. */
fa_dtype fa_fold_dtype(const fa_operands *operands);
