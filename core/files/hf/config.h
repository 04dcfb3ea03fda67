/* Removes from a Hugging Face configuration file what must not travel: settings that make a library load
 * code, local paths, and access tokens. Any thread may call it. The Python package's _huggingface/config.py
 * has the same rules. */
#pragma once

#include <stddef.h>

#include "fedagg/error.h"

/* Returns the rest of the JSON text, which the caller frees. Sets `had_code` if code was named. */
char *fa_hf_clean_config(const char *text, size_t size, bool *had_code, fa_error *err);
