/* A model: named dense tensors in order, and text metadata. Any number of threads may read one. */
#pragma once

#include "fedagg/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Metadata that the daemon gives each version. */
#define FA_META_PREFIX "fedagg."
#define FA_META_RUN "fedagg.run"
#define FA_META_VERSION "fedagg.version"
#define FA_META_ROLES "fedagg.roles" /* only if there are any to record: see docs/guides/tensor-roles.md */

enum {
    FA_MAX_METADATA_ENTRIES = 4096,
    FA_MAX_METADATA_ENTRY = 1 << 20, /* bytes, key and value together */
    FA_MAX_METADATA_BYTES = 16 << 20,
};

typedef struct fa_model fa_model;

typedef struct {
    const char *key, *value;
} fa_text_pair;

fa_model *fa_model_create(fa_error *err);
void fa_model_free(fa_model *model); /* accepts NULL */

/* Copies the name and shape; `values` is borrowed, and may be NULL until fa_model_allocate.
 * Fails as fa_tensor_measure does, or with FA_REPEATED_TENSOR. The layout must be FA_DENSE. */
bool fa_model_add(fa_model *model, const fa_tensor *tensor, fa_error *err);

/* Gives the model zeroed memory of its own, holding the tensors in order with no padding, and points each
 * tensor's `values` into it. Returns its start, which is aligned to a page and may be written. Call it once.
 */
void *fa_model_allocate(fa_model *model, fa_error *err);

size_t fa_model_count(const fa_model *model);
uint64_t fa_model_bytes(const fa_model *model);
/* An array of fa_model_count tensors, valid until the next fa_model_add. */
const fa_tensor *fa_model_tensors(const fa_model *model);
/* An element of that array, or NULL. Takes constant time. */
const fa_tensor *fa_model_find(const fa_model *model, const char *name);

/* Copies both, and replaces the key's earlier value. */
bool fa_model_set_metadata(fa_model *model, const char *key, const char *value, fa_error *err);
const char *fa_model_get_metadata(const fa_model *model, const char *key); /* or NULL */
const fa_text_pair *fa_model_metadata(const fa_model *model, size_t *count);

/* Opens safetensors, .npz, or a Hugging Face folder or its index, each recognised by content. The tensors are
 * read-only and in the order of their data. Those of safetensors are mapped, not read, so the file must not
 * be rewritten in place while the model lives. */
fa_model *fa_model_load(const char *path, fa_error *err);

/* Writes safetensors, with the tensors' data in the model's order. The file appears whole and synced, or not
 * at all. */
bool fa_model_save(const fa_model *model, const char *path, fa_error *err);

#ifdef __cplusplus
}
#endif
