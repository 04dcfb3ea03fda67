/* A sharded model: safetensors files, and a JSON index whose "weight_map" says which of them has each tensor.
 * The caller owns the model, and may be any thread. */
#pragma once

#include "core/model.h"

bool fa_shards_recognise(const void *file, size_t size);

/* Adds every shard's tensors and metadata, with the shards in order of name. They lie beside `index_path`. */
bool fa_shards_read(fa_model *model, const void *index, size_t size, const char *index_path, fa_error *err);
