#include "kernels/peak/peak.h"

#include "core/names.h"

bool fa_peak_infer_abstract(const fa_operands *operands, fa_abstract *abstract, fa_error *err)
{
    const fa_tensor *sent = operands->sent;
    fa_extent extent;
    if (!fa_tensor_measure(sent, &extent, err)) {
        return false;
    }
    if (!fa_dtype_is_float(sent->dtype) && sent->dtype != FA_BOOL) {
        return fa_fail(err, FA_TYPE_MISMATCH, "tensor '%s': %s expected floats or booleans, got %s",
                       sent->name, FA_OP_PEAK, fa_name_dtype(sent->dtype));
    }
    /* In every layout the values lie side by side, so one dense kernel serves. */
    *abstract = (fa_abstract){
        .params = FA_PEAK_PARAMS(sent->dtype),
        .output_dtype = FA_F64,
        .extent = extent,
        .payload_bytes = extent.key_bytes + extent.value_bytes,
    };
    return true;
}

fa_known_value fa_peak_infer_value(const fa_operands *operands, const fa_abstract *abstract)
{
    (void)operands;
    return abstract->extent.value_count == 0 ? FA_VALUE_UNCHANGED : FA_VALUE_UNKNOWN;
}
