#include "kernels/masked_sum/masked_sum.h"

#include "core/names.h"

bool fa_masked_sum_infer_abstract(const fa_operands *operands, fa_abstract *abstract, fa_error *err)
{
    const fa_tensor *sent = operands->sent;
    fa_dtype word = operands->accumulate;
    *abstract = (fa_abstract){.params = FA_MASKED_SUM_PARAMS(word)};
    if (!fa_tensor_measure(sent, &abstract->extent, err) ||
        !fa_check_sent_shape(operands->model, sent, err)) {
        return false;
    }
    if (operands->frozen) {
        return fa_fail(err, FA_FROZEN_TENSOR, "tensor '%s' is frozen, so a masked update must leave it out",
                       sent->name);
    }
    return (sent->dtype == word && sent->layout == FA_DENSE) ||
           fa_fail(err, FA_TYPE_MISMATCH, "tensor '%s': expected masked words in dense %s, got %s %s",
                   sent->name, fa_name_dtype(word), fa_name_layout(sent->layout), fa_name_dtype(sent->dtype));
}
