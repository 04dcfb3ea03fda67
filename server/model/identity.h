/* Digests that tell one model from another. Both are stored, so what goes into them must not change. Any
 * thread may call these. */
#pragma once

#include "core/digest.h"
#include "fedagg/model.h"

/* Whether every version of a run has the same value under this key: the user's keys, and the roles. */
bool fa_is_lasting_metadata(const char *key);
/* Copies the metadata whose keys `is_wanted` accepts. */
bool fa_copy_metadata(fa_model *model, const fa_model *source, bool (*is_wanted)(const char *key),
                      fa_error *err);

/* Digests what the tensors' bytes do not show: their names, types and shapes, and the lasting metadata. Their
 * order does not count, since a file keeps none for metadata or for empty tensors. */
fa_digest fa_model_header_digest(const fa_model *model);

/* Digests a model's names, types, shapes and values, whatever their order. */
bool fa_model_fingerprint(const fa_model *model, fa_digest *fingerprint, fa_error *err);
