#include "kernels/order/order.h"

#include "core/names.h"

bool fa_order_infer_abstract(const fa_operands *operands, fa_abstract *abstract, fa_error *err)
{
    const fa_tensor *sent = operands->sent;
    *abstract = (fa_abstract){0};
    if (!fa_tensor_measure(sent, &abstract->extent, err)) {
        return false;
    }
    if (sent->layout != FA_DENSE || (sent->dtype != FA_F32 && fa_dtype_size(sent->dtype) != 8)) {
        return fa_fail(err, FA_TYPE_MISMATCH, "tensor '%s': %s expected dense f32, f64, i64 or u64, got %s",
                       sent->name, FA_OP_ORDER, fa_name_dtype(sent->dtype));
    }
    fa_dtype sum = fa_sum_dtype(sent->dtype, FA_F64);
    abstract->params = (fa_params)FA_ORDER_PARAMS(sent->dtype, sum);
    return true;
}
