/* Checks and writes the file in which a command saves a model. Only the main thread uses it. */
#pragma once

#include "core/fs.h"
#include "fedagg/model.h"

/* Finds out before a long wait whether the file can be saved. Saving replaces a name, so a link is followed
 * to the file that it means, and anything but a file, such as /dev/null, is left alone. */
bool fa_destination_find(const char *file, fa_path *destination, fa_error *err);

/* Ctrl-C waits until the file is in place, so that it leaves no temporary file behind. */
bool fa_destination_save(const fa_path *destination, const fa_model *model, fa_error *err);
