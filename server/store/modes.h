/* Keeps the files of a state directory from other users of the machine. Only published models are shared.
 *
 * The daemon creates its files with private modes. This module is for the files that it finds with wider
 * ones, as after a restore from a backup. The thread that holds the directory's lock may call it. */
#pragma once

#include "fedagg/error.h"

/* Takes the permissions of the group and of others away from one run's files, and from the daemon's own if
 * they are in that directory. An operator's files there are left alone. After a failure it goes on with the
 * other files, and reports the last failure. */
bool fa_modes_make_private(const char *directory, fa_error *err);
