#include "kernels/mean/mean.h"

bool fa_mean_infer_abstract(const fa_operands *operands, fa_abstract *abstract, fa_error *err)
{
    const fa_tensor *model = operands->model;
    *abstract = (fa_abstract){
        .params = FA_MEAN_PARAMS(model->dtype, fa_sum_dtype(model->dtype, operands->accumulate))};
    return fa_tensor_measure(model, &abstract->extent, err);
}
