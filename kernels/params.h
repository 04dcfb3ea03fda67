/* Compares and names params-infos, which are the signatures of kernels. Unless a function says otherwise, it
 * ignores workspace slots. Any thread may call these functions. */
#pragma once

#include "core/names.h"
#include "fedagg/kernel.h"

/* Equal for params-infos that match. */
uint64_t fa_params_hash(const fa_params *params);
/* How unlike they are: 0 if they match. */
unsigned fa_params_distance(const fa_params *a, const fa_params *b);
/* Workspace slots count here. */
bool fa_params_identical(const fa_params *a, const fa_params *b);

/* The type of the slot of that name, or FA_NO_DTYPE. */
fa_dtype fa_params_dtype(const fa_params *params, const char *slot);
fa_name fa_params_name(const char *op, const fa_params *params); /* FedAvg(f32, f64, dense) */
