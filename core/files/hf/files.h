/* The files that a Hugging Face folder has beside its weights. A run keeps them in its model's metadata, as
 * docs/reference/model-files.md describes. Every file name comes from a fixed list, and never from the
 * metadata. The caller owns the model, and may be any thread. */
#pragma once

#include "core/model.h"

#define FA_META_HF_FILE "hf.file."          /* and a configuration file's name: its text */
#define FA_META_HF_PACKED "hf.packed."      /* the tokenizer's files, which a download has only on request */
#define FA_META_HF_TOKENIZER "hf.tokenizer" /* set if there are such files */
#define FA_META_HF_OMITTED "hf.omitted"     /* what was not kept, in words */
#define FA_META_HF_TIED "hf.tied"           /* a JSON list of the names that transformers ties as it loads */

#define FA_HF_CONFIG "config.json"
#define FA_HF_ADAPTER_CONFIG "adapter_config.json"

/* As fa_model_load, for the model that a run starts from: it also keeps a folder's files. One that cannot be
 * kept is left out, with a warning in the log. */
fa_model *fa_model_load_with_files(const char *path, fa_error *err);

/* Whether that key holds a part of a tokenizer's file. */
bool fa_hf_is_packed_key(const char *key);
/* Whether that key holds a file, or is about the files. */
bool fa_hf_is_file_key(const char *key);
bool fa_hf_has_tokenizer(const fa_model *model);
bool fa_hf_copy_tokenizer(fa_model *to, const fa_model *from, fa_error *err);
/* Writes the model's files into a folder. Sets `had_code` if it left out a setting that names code. */
bool fa_hf_write_files(const fa_model *model, const char *folder, bool *had_code, fa_error *err);
