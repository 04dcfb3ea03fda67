#include "kernels/mean/mean.h"

bool fa_mean_infer_abstract(const fa_operands *operands, fa_abstract *abstract, fa_error *err)
{
    const fa_tensor *model = operands->model;
    fa_extent extent;
    if (!fa_tensor_measure(model, &extent, err)) {
        return false;
    }
    *abstract = (fa_abstract){
        .params = FA_MEAN_PARAMS(model->dtype, fa_sum_dtype(model->dtype, operands->accumulate)),
        .output_dtype = model->dtype,
        .output_rank = model->rank,
        .output_shape = model->shape,
        .extent = extent,
        .payload_bytes = extent.value_bytes,
    };
    return true;
}

fa_known_value fa_mean_infer_value(const fa_operands *operands, const fa_abstract *abstract)
{
    return operands->frozen || abstract->extent.elements == 0 ? FA_VALUE_UNCHANGED : FA_VALUE_UNKNOWN;
}
