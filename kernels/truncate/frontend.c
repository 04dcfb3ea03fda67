#include "kernels/truncate/truncate.h"

bool fa_truncate_infer_abstract(const fa_operands *operands, fa_abstract *abstract, fa_error *err)
{
    return fa_infer_dense_f64(FA_OP_TRUNCATE, (fa_params)FA_TRUNCATE_PARAMS(FA_F64), operands->sent, abstract,
                              err);
}
