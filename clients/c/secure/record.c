#include "clients/c/secure/record.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "core/checked.h"
#include "core/fs.h"
#include "core/text.h"
#include "secure/primitives.h"
#include "secure/transcript.h"

bool fa_record_entry_of_attempt(const fa_sha256 *context, fa_sha256 *entry, fa_error *err)
{
    return FA_HASH(entry, err, "record attempt", fa_field_hash(context));
}

bool fa_record_entry_of_round(const char *run_id, uint64_t round, fa_sha256 *entry, fa_error *err)
{
    return FA_HASH(entry, err, "record round", fa_field_text(run_id), fa_field_u64(round));
}

static fa_path path_of(const fa_site_record *record, const fa_sha256 *entry)
{
    char hex[2 * sizeof entry->bytes + 1];
    fa_text_hex(hex, entry->bytes, sizeof entry->bytes);
    return fa_path_of("%s/%s", record->folder, hex);
}

static bool blame_folder(fa_error *err)
{
    return fa_fail_within(err,
                          "a pinned site must record what it masks; record_dir (--record-dir) says where");
}

bool fa_site_record_prepare(const fa_site_record *record, fa_error *err)
{
    return !record->folder ||
           (fa_fs_make_private_directory(record->folder, err) &&
            (access(record->folder, W_OK) == 0 ||
             fa_fail_errno(err, "cannot write in %s", record->folder))) ||
           blame_folder(err);
}

static bool remembers(const fa_site_record *record, const fa_sha256 *entry)
{
    for (size_t i = 0; i < fa_min(record->added, FA_RECORD_MEMORY); i++) {
        if (fa_sha256_equal(&record->latest[i], entry)) {
            return true;
        }
    }
    return false;
}

bool fa_site_record_has(const fa_site_record *record, const fa_sha256 *entry, bool *has, fa_error *err)
{
    if (!record->folder) {
        *has = remembers(record, entry);
        return true;
    }
    fa_path path = path_of(record, entry);
    *has = access(path.text, F_OK) == 0;
    return *has || errno == ENOENT || fa_fail_errno(err, "cannot look for %s", path.text) ||
           blame_folder(err);
}

static bool create_entry(const fa_site_record *record, const fa_sha256 *entry, bool *is_new, fa_error *err)
{
    fa_path path = path_of(record, entry);
    int fd = open(path.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    *is_new = fd >= 0;
    if (fd < 0) {
        return errno == EEXIST || fa_fail_errno(err, "cannot create %s", path.text);
    }
    bool ok = fa_fs_sync(fd, err) && fa_fs_sync_directory(record->folder, err);
    fa_fs_close(fd);
    return ok;
}

bool fa_site_record_add(fa_site_record *record, const fa_sha256 *entry, bool *is_new, fa_error *err)
{
    if (record->folder) {
        return create_entry(record, entry, is_new, err) || blame_folder(err);
    }
    *is_new = !remembers(record, entry);
    if (*is_new) {
        record->latest[record->added++ % FA_RECORD_MEMORY] = *entry;
    }
    return true;
}
