#include "kernels/rescale/rescale.h"

bool fa_rescale_infer_abstract(const fa_operands *operands, fa_abstract *abstract, fa_error *err)
{
    *abstract = (fa_abstract){.params = FA_RESCALE_PARAMS(operands->sent->dtype, operands->accumulate),
                              .is_delta = true};
    return fa_tensor_measure(operands->sent, &abstract->extent, err);
}
