/* Reads and removes the files of a run that is not being served. `home` is the daemon's state directory. Only
 * the table's worker changes these files, but any thread may open a version. */
#pragma once

#include "server/run/options/options.h"
#include "server/run/table/catalog.h"
#include "server/store/version.h"

/* Reads the run's id and last version into its entry. */
bool fa_archive_describe(const char *home, fa_run_entry *entry, fa_error *err);

/* Erases the updates of its open round, which can no longer count. A failure is logged, and the next start
 * tries again. */
void fa_archive_erase_updates(const char *home, const char *name);

/* Removes the run's files durably. Some or all may have gone already. */
bool fa_archive_remove(const char *home, const char *name, fa_error *err);

/* This has all that a download of one version needs. A zeroed one is closed. */
typedef struct {
    json_t *fixed;
    fa_schema *schema; /* with no values */
    fa_version *version;
} fa_archived_version;

/* Close it even if this fails. */
bool fa_archived_version_open(fa_archived_version *archived, const char *home, const fa_run_entry *entry,
                              uint64_t number, const fa_run_options *defaults, const fa_factory *factory,
                              fa_error *err);
void fa_archived_version_close(fa_archived_version *archived);
