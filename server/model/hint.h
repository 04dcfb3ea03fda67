/* What to tell someone who names a tensor that the model does not have. */
#pragma once

#include "fedagg/model.h"

/* Fills in an FA_UNKNOWN_TENSOR error. */
void fa_hint_unknown_tensor(const fa_model *model, const fa_tensor *wanted, fa_error *err);
