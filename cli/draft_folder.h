/* A hidden folder inside a model's folder, in which new files wait until all are whole. A signal that ends
 * the program removes it. Only the main thread uses it, and there is one at a time. */
#pragma once

#include "core/fs.h"

typedef struct {
    fa_path folder, path; /* the model's, and the draft's own, which is empty until it is begun */
} fa_draft_folder;

/* Creates the model's folder too, if need be. */
bool fa_draft_folder_begin(fa_draft_folder *self, const char *folder, fa_error *err);
/* Moves the files into the model's folder, in place of those with the same names and of those that `is_stale`
 * accepts. After a failure the folder is as it was. A loader starts from `entry`, which leaves first and
 * arrives last, so that not even a crash leaves a mixture that loads. */
bool fa_draft_folder_commit(fa_draft_folder *self, const char *entry, bool (*is_stale)(const char *name),
                            fa_error *err);
/* Removes the draft. It need not have been begun. */
void fa_draft_folder_end(fa_draft_folder *self);
