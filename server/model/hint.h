/* Suggests the name that was meant when someone names a tensor that the model does not have. Any thread may
 * call this. */
#pragma once

#include "fedagg/model.h"

/* Fills in an FA_UNKNOWN_TENSOR error. */
void fa_hint_unknown_tensor(const fa_model *model, const fa_tensor *wanted, fa_error *err);
