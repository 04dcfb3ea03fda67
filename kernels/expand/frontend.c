#include "kernels/expand/expand.h"

bool fa_expand_infer_abstract(const fa_operands *operands, fa_abstract *abstract, fa_error *err)
{
    *abstract = (fa_abstract){.params = FA_EXPAND_PARAMS(FA_U8)};
    return fa_tensor_measure(operands->sent, &abstract->extent, err);
}
