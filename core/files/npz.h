/* Reads NumPy's .npz format, which is a zip archive with a member NAME.npy for each array. The caller owns
 * the model, and may be any thread. */
#pragma once

#include "core/model.h"

/* Whether a file starts like a zip archive, of whatever content. */
bool fa_npz_recognise(const void *file, size_t size);

/* Fills an empty model with little-endian, row-major copies of the arrays, in the archive's order. */
bool fa_npz_read(fa_model *model, const void *file, size_t size, fa_error *err);
