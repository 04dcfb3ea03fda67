#include "kernels/norm/norm.h"

#include "core/names.h"
#include "kernels/fedavg/fedavg.h"

static fa_params params_for(const fa_operands *operands, bool is_delta)
{
    fa_dtype wire = operands->sent->dtype;
    if (operands->sent->layout == FA_BLOCKS) {
        return (fa_params)FA_BLOCKS_NORM(wire);
    }
    return is_delta ? (fa_params)FA_DELTA_NORM(wire)
                    : (fa_params)FA_WEIGHTS_NORM(wire, operands->model->dtype);
}

/* It measures any floats that could be folded. */
bool fa_norm_infer_abstract(const fa_operands *operands, fa_abstract *abstract, fa_error *err)
{
    const fa_tensor *model = operands->model;
    if (!fa_dtype_is_float(model->dtype)) {
        return fa_fail(err, FA_TYPE_MISMATCH, "tensor '%s': %s expected floats, got %s", model->name,
                       FA_OP_NORM, fa_name_dtype(model->dtype));
    }
    fa_abstract fold;
    if (!fa_fedavg_infer_abstract(operands, &fold, err)) {
        return false;
    }
    *abstract = (fa_abstract){
        .params = params_for(operands, fold.is_delta),
        .extent = fold.extent,
        .is_delta = fold.is_delta,
    };
    return true;
}
