/* Maps a whole file read-only. The caller owns the mapping until it closes it or gives it to a model. */
#pragma once

#include "core/model.h"

typedef struct {
    void *bytes; /* NULL for an empty file */
    size_t size;
} fa_mapping;

/* Errors name the file. */
bool fa_mapping_open(fa_mapping *file, const char *path, fa_error *err);
void fa_mapping_close(fa_mapping *file);

/* Gives the pages to a model whose tensors will point into them. Closing the mapping then does nothing. */
bool fa_mapping_give(fa_mapping *file, fa_model *model, fa_error *err);
