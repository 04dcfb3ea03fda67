/* What the targets for model files share. */
#pragma once

#include "core/model.h"

typedef bool fuzz_model_reader(fa_model *model, const void *file, size_t size, fa_error *err);

/* Either the file is refused properly, or all of its model is sound and can be read. */
void fuzz_load_model(fuzz_model_reader *read, const void *file, size_t size);
