#include "kernels/quantize/quantize.h"

#include "core/names.h"

bool fa_quantize_infer_abstract(const fa_operands *operands, fa_abstract *abstract, fa_error *err)
{
    const fa_tensor *model = operands->model;
    *abstract = (fa_abstract){.params = FA_QUANTIZE_PARAMS(model->dtype)};
    return (fa_dtype_is_float(model->dtype) ||
            fa_fail(err, FA_TYPE_MISMATCH, "tensor '%s' is %s, but only floats can be quantised", model->name,
                    fa_name_dtype(model->dtype))) &&
           fa_tensor_measure(model, &abstract->extent, err);
}
