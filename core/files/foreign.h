/* Recognises files that people mistake for a model, such as pickles, so that the error can give advice. Any
 * thread may call it. */
#pragma once

#include <stddef.h>

#include "fedagg/error.h"

#define FA_FETCH_AGAIN "download or copy it again"

#define FA_PICKLE_ADVICE                                                                                     \
    "it is a pickle, as torch.save writes; loading one can run code, so fedagg never does. Convert it in "   \
    "Python: safetensors.torch.save_file(torch.load(FILE, weights_only=True), \"model.safetensors\")"

/* Of a text file: the first after any byte-order mark and white space, or NUL. */
char fa_foreign_first_character(const char *file, size_t size);

/* Sets an error that says what the file is, as far as its first bytes show, and how to mend it. */
void fa_foreign_explain(const void *file, size_t size, fa_error *err);
