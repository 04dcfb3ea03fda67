#include "kernels/convert/convert.h"

bool fa_convert_infer_abstract(const fa_operands *operands, fa_abstract *abstract, fa_error *err)
{
    const fa_tensor *sent = operands->sent;
    *abstract = (fa_abstract){0};
    if (!fa_tensor_measure(sent, &abstract->extent, err)) {
        return false;
    }
    if (sent->layout != FA_DENSE && sent->layout != FA_BLOCKS) {
        return fa_fail(err, FA_TYPE_MISMATCH, "tensor '%s': %s expected every value, got only some",
                       sent->name, FA_OP_CONVERT);
    }
    fa_dtype row = operands->accumulate;
    abstract->params = sent->layout == FA_BLOCKS ? (fa_params)FA_CONVERT_BLOCKS(sent->dtype, row)
                                                 : (fa_params)FA_CONVERT_DENSE(sent->dtype, row);
    return true;
}
