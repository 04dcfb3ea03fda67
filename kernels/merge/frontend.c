#include "kernels/merge/merge.h"

#include "core/names.h"

static bool check_sent(const fa_operands *operands, fa_error *err)
{
    const fa_tensor *sent = operands->sent;
    fa_dtype sum = fa_fold_dtype(operands);
    if (sent->layout != FA_SUM) {
        return fa_fail(err, FA_MALFORMED, "tensor '%s': expected the sum layout in a partial sum, got %s",
                       sent->name, fa_name_layout(sent->layout));
    }
    if (operands->frozen) {
        return fa_fail(err, FA_FROZEN_TENSOR, "tensor '%s' is frozen: expected it left out, got a sum",
                       sent->name);
    }
    return fa_check_sent_shape(operands->model, sent, err) &&
           (sent->dtype == sum ||
            fa_fail(err, FA_TYPE_MISMATCH,
                    "tensor '%s': expected %s sums, got %s; a relay needs its parent's --reproducible and "
                    "--accumulate",
                    sent->name, fa_name_dtype(sum), fa_name_dtype(sent->dtype)));
}

bool fa_merge_infer_abstract(const fa_operands *operands, fa_abstract *abstract, fa_error *err)
{
    const fa_tensor *model = operands->model;
    *abstract = (fa_abstract){0};
    if (!fa_tensor_measure(operands->sent ? operands->sent : model, &abstract->extent, err) ||
        (operands->sent && !check_sent(operands, err))) {
        return false;
    }
    abstract->params = (fa_params)FA_MERGE_PARAMS(fa_fold_dtype(operands));
    return true;
}
