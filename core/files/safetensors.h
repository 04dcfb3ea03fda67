/* The safetensors format: a 64-bit length, a JSON header of that length, then the tensors' bytes. The caller
 * owns the model, and may be any thread. */
#pragma once

#include <jansson.h>

#include "core/fs.h"
#include "core/model.h"

enum {
    FA_SAFETENSORS_PREFIX = 8, /* the bytes that hold the header's length */
    FA_SAFETENSORS_MAX_HEADER = 100 * 1000 * 1000,
};

/* "F32", as a header spells it. */
const char *fa_safetensors_dtype(fa_dtype dtype);

/* Whether a file starts like one. The format has no signature, and its length can look like another format's,
 * so ask this first. */
bool fa_safetensors_recognise(const void *file, size_t size);

/* Adds a whole file's tensors and metadata to the model. The tensors point into `file`, whose data is not
 * read. */
bool fa_safetensors_read(fa_model *model, const void *file, size_t size, fa_error *err);

/* The metadata of a file from fa_model_save, which puts it first, at a cost that does not grow with the
 * tensors. */
json_t *fa_safetensors_peek_metadata(int fd, uint64_t *data_offset, fa_error *err);

/* fa_model_save in two steps, for a model that is saved again and again with new values. The first gives the
 * header's account of the tensors, which the caller frees. The second takes the metadata from `annotated`. */
char *fa_safetensors_list(const fa_model *model, fa_error *err);
bool fa_safetensors_save(const fa_model *model, const char *listing, const fa_model *annotated,
                         const char *path, fa_error *err);
/* Writes only the header, for a caller that appends the tensors' bytes itself. */
bool fa_safetensors_write_header(fa_temp_file *file, const fa_model *annotated, const char *listing,
                                 fa_error *err);
