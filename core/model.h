/* The parts of fa_model that the readers of model files need, and that the public header leaves out. Only the
 * thread that builds a model may use them. */
#pragma once

#include "fedagg/model.h"

/* safetensors keeps its metadata under this key, so no tensor can have it for a name. */
#define FA_RESERVED_NAME "__metadata__"

/* Hands over mapped pages, which the model unmaps when it is freed; or at once, if this fails. */
bool fa_model_own(fa_model *model, void *pages, uint64_t size, fa_error *err);

/* Of the keys and the values together. */
size_t fa_model_metadata_bytes(const fa_model *model);
