#include "kernels/merge/merge.h"

bool fa_merge_infer_abstract(const fa_operands *operands, fa_abstract *abstract, fa_error *err)
{
    const fa_tensor *model = operands->model;
    fa_extent extent;
    if (!fa_tensor_measure(model, &extent, err)) {
        return false;
    }
    fa_dtype sum = fa_fold_dtype(operands);
    *abstract = (fa_abstract){
        .params = FA_MERGE_PARAMS(sum),
        .output_dtype = sum,
        .output_rank = model->rank,
        .output_shape = model->shape,
        .extent = extent,
        .payload_bytes = extent.elements * fa_dtype_size(sum),
    };
    return true;
}
