#include "kernels/fedavg/fedavg.h"

#include "core/names.h"

static bool is_indexed(const fa_tensor *tensor)
{
    return tensor->layout == FA_SPARSE || tensor->layout == FA_ROWS;
}

static bool check_type(const fa_tensor *model, const fa_tensor *sent, fa_error *err)
{
    if (sent->layout == FA_SUM) {
        return fa_fail(err, FA_MALFORMED, "tensor '%s' is a sum, but the update is not a partial sum",
                       sent->name);
    }
    if (fa_dtype_is_float(model->dtype)) {
        return fa_dtype_is_float(sent->dtype) || sent->layout == FA_BLOCKS ||
               fa_fail(err, FA_TYPE_MISMATCH, "tensor '%s': expected %s or another float type, got %s",
                       sent->name, fa_name_dtype(model->dtype), fa_name_dtype(sent->dtype));
    }
    if (sent->dtype != model->dtype) {
        return fa_fail(err, FA_TYPE_MISMATCH, "tensor '%s': expected %s, got %s", sent->name,
                       fa_name_dtype(model->dtype), fa_name_dtype(sent->dtype));
    }
    return sent->layout == FA_DENSE ||
           fa_fail(err, FA_TYPE_MISMATCH,
                   "tensor '%s': expected dense %s, got %s; integers and booleans travel as full values",
                   sent->name, fa_name_dtype(model->dtype), fa_name_layout(sent->layout));
}

/* Whether dense values are unchanged shows only in the payload. */
static bool check_frozen(const fa_tensor *sent, fa_error *err)
{
    return sent->layout == FA_DENSE || (is_indexed(sent) && sent->entries == 0) ||
           fa_fail(err, FA_FROZEN_TENSOR,
                   "tensor '%s' is frozen: expected it unchanged or left out, got a delta in the %s layout",
                   sent->name, fa_name_layout(sent->layout));
}

static fa_params params_for(const fa_tensor *sent, fa_dtype sum)
{
    if (is_indexed(sent)) {
        return (fa_params)FA_INDEXED_FOLD(sent->layout, sent->dtype, sent->index_dtype, sum);
    }
    if (sent->layout == FA_BLOCKS) {
        return (fa_params)FA_BLOCKS_FOLD(sent->dtype, sum);
    }
    return (fa_params)FA_DENSE_FOLD(sent->dtype, sum);
}

bool fa_fedavg_infer_abstract(const fa_operands *operands, fa_abstract *abstract, fa_error *err)
{
    const fa_tensor *model = operands->model;
    const fa_tensor *sent = operands->sent;
    fa_extent extent;
    if (!fa_tensor_measure(sent, &extent, err) || !fa_check_sent_shape(model, sent, err) ||
        !check_type(model, sent, err) || (operands->frozen && !check_frozen(sent, err))) {
        return false;
    }
    fa_dtype sum = fa_fold_dtype(operands);
    bool dense_floats = sent->layout == FA_DENSE && fa_dtype_is_float(sent->dtype);
    *abstract = (fa_abstract){
        .params = params_for(sent, sum),
        .extent = extent,
        .is_delta = sent->layout != FA_DENSE || (dense_floats && operands->delta),
    };
    return true;
}

fa_known_value fa_fedavg_infer_value(const fa_operands *operands, const fa_abstract *abstract)
{
    if (operands->frozen || operands->weight == 0) {
        return FA_VALUE_UNCHANGED;
    }
    return abstract->extent.value_count == 0 ? FA_VALUE_TOTALS_ONLY : FA_VALUE_UNKNOWN;
}
