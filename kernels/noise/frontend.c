#include "kernels/noise/noise.h"

bool fa_noise_infer_abstract(const fa_operands *operands, fa_abstract *abstract, fa_error *err)
{
    const fa_tensor *model = operands->model;
    *abstract = (fa_abstract){0};
    if (!fa_tensor_measure(model, &abstract->extent, err)) {
        return false;
    }
    if (!fa_dtype_is_float(model->dtype)) {
        return fa_fail(err, FA_TYPE_MISMATCH, "tensor '%s': only floats can take noise", model->name);
    }
    abstract->params = (fa_params)FA_NOISE_PARAMS(operands->accumulate);
    return true;
}
