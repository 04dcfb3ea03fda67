#include "kernels/peak/peak.h"

#include "core/names.h"

bool fa_peak_infer_abstract(const fa_operands *operands, fa_abstract *abstract, fa_error *err)
{
    const fa_tensor *sent = operands->sent;
    *abstract = (fa_abstract){0};
    if (!fa_tensor_measure(sent, &abstract->extent, err)) {
        return false;
    }
    if (!fa_dtype_is_float(sent->dtype) && sent->dtype != FA_BOOL) {
        return fa_fail(err, FA_TYPE_MISMATCH, "tensor '%s': %s expected floats or booleans, got %s",
                       sent->name, FA_OP_PEAK, fa_name_dtype(sent->dtype));
    }
    /* In every layout the values lie side by side, so one dense kernel serves. */
    abstract->params = (fa_params)FA_PEAK_PARAMS(sent->dtype);
    return true;
}
