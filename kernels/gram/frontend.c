#include "kernels/gram/gram.h"

#include "core/names.h"

bool fa_gram_infer_abstract(const fa_operands *operands, fa_abstract *abstract, fa_error *err)
{
    const fa_tensor *sent = operands->sent;
    fa_extent extent;
    if (!fa_tensor_measure(sent, &extent, err)) {
        return false;
    }
    if (sent->layout != FA_DENSE || sent->dtype != FA_F64) {
        return fa_fail(err, FA_TYPE_MISMATCH, "tensor '%s': %s expected dense f64, got %s", sent->name,
                       FA_OP_GRAM, fa_name_dtype(sent->dtype));
    }
    *abstract = (fa_abstract){
        .params = FA_GRAM_PARAMS(FA_F64),
        .output_dtype = FA_F64,
        .extent = extent,
        .payload_bytes = extent.value_bytes,
    };
    return true;
}
