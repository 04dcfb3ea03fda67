#include "kernels/step/step.h"

#include "core/names.h"
#include "kernels/mean/mean.h"

/* It stands in for Mean, and so has the same output. */
bool fa_step_infer_abstract(const fa_operands *operands, fa_abstract *abstract, fa_error *err)
{
    const fa_tensor *model = operands->model;
    if (!fa_mean_infer_abstract(operands, abstract, err)) {
        return false;
    }
    abstract->params = (fa_params)FA_STEP_PARAMS(model->dtype, operands->accumulate);
    return fa_dtype_is_float(model->dtype) ||
           fa_fail(err, FA_TYPE_MISMATCH, "tensor '%s' is %s, but only floats can be optimised", model->name,
                   fa_name_dtype(model->dtype));
}
