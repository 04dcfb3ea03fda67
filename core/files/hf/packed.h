/* Keeps a file of any content in a model's metadata. It is compressed with zlib and cut into parts, and each
 * part is the base64 value of the key "hf.packed.NAME.PART", counting from 0. The caller owns the model. */
#pragma once

#include "core/model.h"

enum {
    FA_HF_MAX_UNPACKED = 64 << 20
};

bool fa_hf_pack(fa_model *model, const char *name, const void *bytes, size_t size, fa_error *err);
bool fa_hf_has_packed(const fa_model *model, const char *name);
/* Returns the file's bytes, which the caller frees. */
char *fa_hf_unpack(const fa_model *model, const char *name, size_t *size, fa_error *err);
