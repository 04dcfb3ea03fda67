/* The Hugging Face folder that `fedagg pull --format hf` writes as the bytes come. The folder's earlier model
 * stays until the new one is whole. Only the main thread uses it, and there is one at a time. */
#pragma once

#include "cli/draft_folder.h"
#include "cli/pulled_file.h"

typedef struct {
    fa_sink sink;
    const char *folder;
    uint64_t max_shard_size;

    fa_draft_folder draft;
    const fa_fetched *fetched;  /* borrowed until its last byte has come */
    fa_tensor_details *details; /* the download's, with only the ties that need a copy */
    size_t *shard_of;           /* for each tensor, counting from 1; 0 if it is left out */
    size_t shard_count;
    uint64_t tensors, bytes; /* that the folder gets */
    bool is_adapter, has_local, had_code;

    size_t next_tensor, open_shard;
    uint64_t left; /* bytes of the tensor before `next_tensor` */
    fa_pulled_file shard;
    fa_path shard_path;
} fa_pulled_folder;

/* Finds out before a long wait whether the folder can be written. */
bool fa_pulled_folder_check(const char *folder, fa_error *err);
/* Creates nothing yet. It borrows the path. */
void fa_pulled_folder_init(fa_pulled_folder *self, const char *folder, uint64_t max_shard_size);
/* Puts the files in place if `model`, the download's result, is not NULL, and otherwise removes them. Returns
 * whether they are in place. It says on standard error what the folder lacks. */
bool fa_pulled_folder_end(fa_pulled_folder *self, const fa_model *model, fa_error *err);
