#include "kernels/collapse/collapse.h"

bool fa_collapse_infer_abstract(const fa_operands *operands, fa_abstract *abstract, fa_error *err)
{
    const fa_tensor *model = operands->model;
    fa_extent extent;
    if (!fa_tensor_measure(model, &extent, err)) {
        return false;
    }
    *abstract = (fa_abstract){
        .params = FA_COLLAPSE_PARAMS(FA_BINNED),
        .output_dtype = FA_F64,
        .output_rank = model->rank,
        .output_shape = model->shape,
        .extent = extent,
        .payload_bytes = extent.elements * sizeof(fa_binned),
    };
    return true;
}

fa_known_value fa_collapse_infer_value(const fa_operands *operands, const fa_abstract *abstract)
{
    bool has_bins =
        !operands->frozen && abstract->extent.elements > 0 && fa_fold_dtype(operands) == FA_BINNED;
    return has_bins ? FA_VALUE_UNKNOWN : FA_VALUE_UNCHANGED;
}
