#include "kernels/noise/noise.h"

bool fa_noise_infer_abstract(const fa_operands *operands, fa_abstract *abstract, fa_error *err)
{
    const fa_tensor *model = operands->model;
    fa_extent extent;
    if (!fa_tensor_measure(model, &extent, err)) {
        return false;
    }
    if (!fa_dtype_is_float(model->dtype)) {
        return fa_fail(err, FA_TYPE_MISMATCH, "tensor '%s': only floats can take noise", model->name);
    }
    *abstract = (fa_abstract){
        .params = FA_NOISE_PARAMS(operands->accumulate),
        .output_dtype = operands->accumulate,
        .output_rank = model->rank,
        .output_shape = model->shape,
        .extent = extent,
        .payload_bytes = fa_noise_words(extent.elements) * sizeof(uint64_t),
    };
    return true;
}
