#include "kernels/gram/gram.h"

bool fa_gram_infer_abstract(const fa_operands *operands, fa_abstract *abstract, fa_error *err)
{
    return fa_infer_dense_f64(FA_OP_GRAM, (fa_params)FA_GRAM_PARAMS(FA_F64), operands->sent, abstract, err);
}
