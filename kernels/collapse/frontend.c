#include "kernels/collapse/collapse.h"

bool fa_collapse_infer_abstract(const fa_operands *operands, fa_abstract *abstract, fa_error *err)
{
    *abstract = (fa_abstract){.params = FA_COLLAPSE_PARAMS(FA_BINNED)};
    return fa_tensor_measure(operands->model, &abstract->extent, err);
}
