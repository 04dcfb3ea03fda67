/* A model's folder, as Hugging Face libraries save and download it. */
#pragma once

#include "core/fs.h"

/* Finds the file to load: the weights, or the index of their shards. */
bool fa_folder_find_model(const char *folder, fa_path *file, fa_error *err);
