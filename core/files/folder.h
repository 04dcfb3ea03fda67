/* Finds the model in a folder that a Hugging Face library has saved or downloaded. Any thread may call it. */
#pragma once

#include "core/fs.h"

/* Finds the file to load: the weights, or the index of their shards. */
bool fa_folder_find_model(const char *folder, fa_path *file, fa_error *err);
