#include "kernels/truncate/truncate.h"

#include "core/names.h"

bool fa_truncate_infer_abstract(const fa_operands *operands, fa_abstract *abstract, fa_error *err)
{
    const fa_tensor *sent = operands->sent;
    *abstract = (fa_abstract){0};
    if (!fa_tensor_measure(sent, &abstract->extent, err)) {
        return false;
    }
    if (sent->layout != FA_DENSE || sent->dtype != FA_F64) {
        return fa_fail(err, FA_TYPE_MISMATCH, "tensor '%s': %s expected dense f64, got %s", sent->name,
                       FA_OP_TRUNCATE, fa_name_dtype(sent->dtype));
    }
    abstract->params = (fa_params)FA_TRUNCATE_PARAMS(FA_F64);
    return true;
}
