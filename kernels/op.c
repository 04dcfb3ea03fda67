#include "kernels/op.h"

#include "core/names.h"
#include "core/registry.h"
#include "kernels/collapse/collapse.h"
#include "kernels/convert/convert.h"
#include "kernels/expand/expand.h"
#include "kernels/fedavg/fedavg.h"
#include "kernels/gram/gram.h"
#include "kernels/masked_sum/masked_sum.h"
#include "kernels/mean/mean.h"
#include "kernels/merge/merge.h"
#include "kernels/noise/noise.h"
#include "kernels/norm/norm.h"
#include "kernels/order/order.h"
#include "kernels/peak/peak.h"
#include "kernels/quantize/quantize.h"
#include "kernels/rescale/rescale.h"
#include "kernels/step/step.h"
#include "kernels/truncate/truncate.h"

static const fa_op ops[] = {
    {FA_OP_FEDAVG, fa_fedavg_infer_abstract, fa_fedavg_make_sample, fa_fedavg_evaluate_reference,
     fa_fedavg_evaluate_kernel},
    {FA_OP_CONVERT, fa_convert_infer_abstract, fa_convert_make_sample, fa_convert_evaluate_reference,
     fa_convert_evaluate_kernel},
    {FA_OP_ORDER, fa_order_infer_abstract, fa_order_make_sample, fa_order_evaluate_reference,
     fa_order_evaluate_kernel},
    {FA_OP_GRAM, fa_gram_infer_abstract, fa_gram_make_sample, fa_gram_evaluate_reference,
     fa_gram_evaluate_kernel},
    {FA_OP_TRUNCATE, fa_truncate_infer_abstract, fa_truncate_make_sample, fa_truncate_evaluate_reference,
     fa_truncate_evaluate_kernel},
    {FA_OP_MERGE, fa_merge_infer_abstract, fa_merge_make_sample, fa_merge_evaluate_reference,
     fa_merge_evaluate_kernel},
    {FA_OP_COLLAPSE, fa_collapse_infer_abstract, fa_collapse_make_sample, fa_collapse_evaluate_reference,
     fa_collapse_evaluate_kernel},
    {FA_OP_MEAN, fa_mean_infer_abstract, fa_mean_make_sample, fa_mean_evaluate_reference,
     fa_mean_evaluate_kernel},
    {FA_OP_NOISE, fa_noise_infer_abstract, fa_noise_make_sample, fa_noise_evaluate_reference,
     fa_noise_evaluate_kernel},
    {FA_OP_PEAK, fa_peak_infer_abstract, fa_peak_make_sample, fa_peak_evaluate_reference,
     fa_peak_evaluate_kernel},
    {FA_OP_STEP, fa_step_infer_abstract, fa_step_make_sample, fa_step_evaluate_reference,
     fa_step_evaluate_kernel},
    {FA_OP_QUANTIZE, fa_quantize_infer_abstract, fa_quantize_make_sample, fa_quantize_evaluate_reference,
     fa_quantize_evaluate_kernel},
    {FA_OP_NORM, fa_norm_infer_abstract, fa_norm_make_sample, fa_norm_evaluate_reference,
     fa_norm_evaluate_kernel},
    {FA_OP_EXPAND, fa_expand_infer_abstract, fa_expand_make_sample, fa_expand_evaluate_reference,
     fa_expand_evaluate_kernel},
    {FA_OP_MASKED_SUM, fa_masked_sum_infer_abstract, fa_masked_sum_make_sample,
     fa_masked_sum_evaluate_reference, fa_masked_sum_evaluate_kernel},
    {FA_OP_RESCALE, fa_rescale_infer_abstract, fa_rescale_make_sample, fa_rescale_evaluate_reference,
     fa_rescale_evaluate_kernel},
};

const fa_op *fa_op_find(const char *name)
{
    static const fa_registry registry = FA_REGISTRY("op", ops);
    return fa_registry_find(&registry, name);
}

bool fa_check_sent_shape(const fa_tensor *model, const fa_tensor *sent, fa_error *err)
{
    return fa_tensor_same_shape(model, sent) ||
           fa_fail(err, FA_SHAPE_MISMATCH, "tensor '%s': expected shape %s, got %s", sent->name,
                   fa_name_shape(model->shape, model->rank).text,
                   fa_name_shape(sent->shape, sent->rank).text);
}

bool fa_infer_dense_f64(const char *op, fa_params params, const fa_tensor *sent, fa_abstract *abstract,
                        fa_error *err)
{
    *abstract = (fa_abstract){0};
    if (!fa_tensor_measure(sent, &abstract->extent, err)) {
        return false;
    }
    if (sent->layout != FA_DENSE || sent->dtype != FA_F64) {
        return fa_fail(err, FA_TYPE_MISMATCH, "tensor '%s': %s expected dense f64, got %s", sent->name, op,
                       fa_name_dtype(sent->dtype));
    }
    abstract->params = params;
    return true;
}

fa_dtype fa_sum_dtype(fa_dtype model, fa_dtype accumulate)
{
    if (fa_dtype_is_float(model)) {
        return accumulate;
    }
    return model == FA_I64 || model == FA_U64 ? FA_EXACT : FA_F64;
}

fa_dtype fa_fold_dtype(const fa_operands *operands)
{
    fa_dtype sum = fa_sum_dtype(operands->model->dtype, operands->accumulate);
    return operands->binned && sum == FA_F64 ? FA_BINNED : sum;
}
