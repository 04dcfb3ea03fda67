/* A site's record of what it must do only once: join an attempt, upload in a round, and mask an update. A
 * pinned site keeps it in a folder, as docs/reference/secure-protocol.md defines, so it holds across restarts
 * and between processes. Any other site remembers its latest entries in memory. The client owns its record.
 */
#pragma once

#include "fedagg/error.h"
#include "secure/protocol.h"

enum {
    FA_RECORD_MEMORY = 256
}; /* entries: more than the attempts of a few pushes */

/* Zeroed, it is an empty record in memory. */
typedef struct {
    char *folder; /* for free() */
    fa_sha256 latest[FA_RECORD_MEMORY];
    size_t added;
} fa_site_record;

bool fa_record_entry_of_attempt(const fa_sha256 *context, fa_sha256 *entry, fa_error *err);
bool fa_record_entry_of_round(const char *run_id, uint64_t round, fa_sha256 *entry, fa_error *err);

/* Creates the folder if it is missing, so that a site learns early that it cannot be written. */
bool fa_site_record_prepare(const fa_site_record *record, fa_error *err);
bool fa_site_record_has(const fa_site_record *record, const fa_sha256 *entry, bool *has, fa_error *err);
/* Adds an entry, durably. Of several processes that add the same one, only one gets `is_new`. */
bool fa_site_record_add(fa_site_record *record, const fa_sha256 *entry, bool *is_new, fa_error *err);
