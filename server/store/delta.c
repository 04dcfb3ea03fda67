/* The file is the delta, and then a digest of the run's id, the version's number and the delta. */
#include "server/store/delta.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>

#include "core/checked.h"

#define SUFFIX ".delta"

enum {
    BUFFER_BYTES = 64 << 10
};

fa_path fa_delta_path(const fa_state *state, uint64_t version)
{
    return fa_path_of("%s/%06" PRIu64 SUFFIX, state->models.text, version);
}

bool fa_delta_parse_name(const char *name, uint64_t *version)
{
    return strcmp(fa_parse_file_number(name, version), SUFFIX) == 0;
}

uint64_t fa_delta_file_bytes(const fa_schema *schema)
{
    return schema->delta_bytes > 0 ? schema->delta_bytes + sizeof(fa_digest) : 0;
}

static fa_hasher *begin_digest(const fa_state *state, uint64_t version, fa_error *err)
{
    fa_hasher *hasher = fa_hasher_create(err);
    if (hasher) {
        fa_hasher_add(hasher, state->run_id.text, strlen(state->run_id.text));
        fa_hasher_add(hasher, &version, sizeof version);
    }
    return hasher;
}

bool fa_delta_save(const fa_state *state, const fa_schema *schema, uint64_t version, fa_delta_parts *parts,
                   void *context, fa_error *err)
{
    fa_temp_file file;
    fa_hasher *hasher = begin_digest(state, version, err);
    if (!hasher || !fa_temp_file_begin(&file, fa_delta_path(state, version).text, err)) {
        fa_hasher_free(hasher);
        return false;
    }
    bool ok = true;
    for (const fa_entry *entry = schema->entries; ok && entry < schema->entries + schema->count; entry++) {
        if (entry->delta_bytes > 0) {
            const void *part = parts(context, entry, err);
            ok = part && fa_temp_file_append(&file, part, entry->delta_bytes, err);
            fa_hasher_add(hasher, part, ok ? entry->delta_bytes : 0);
        }
    }
    fa_digest digest = fa_hasher_digest(hasher);
    fa_hasher_free(hasher);
    return fa_temp_file_end(&file, ok && fa_temp_file_append(&file, &digest, sizeof digest, err), err);
}

static bool open_into(const fa_state *state, const fa_schema *schema, fa_version *version, size_t age)
{
    fa_error ignored;
    uint64_t size;
    int fd = fa_fs_open(fa_delta_path(state, version->number - age).text, O_RDONLY, &ignored);
    if (fd < 0 || !fa_fs_size(fd, &size, &ignored) || size != fa_delta_file_bytes(schema)) {
        fa_fs_close(fd);
        return false;
    }
    return fa_version_take_delta(version, age, fd);
}

bool fa_delta_open_chain(const fa_state *state, const fa_schema *schema, fa_version *version, size_t count)
{
    bool ok = true;
    for (size_t age = 0; ok && age < count; age++) {
        ok = version->delta_fds[age] >= 0 || open_into(state, schema, version, age);
    }
    return ok;
}

static bool compare_digest(int fd, fa_hasher *hasher, fa_error *err)
{
    uint64_t size;
    fa_digest stored;
    if (!fa_fs_size(fd, &size, err)) {
        return false;
    }
    uint64_t end = size - fa_min(size, sizeof stored);
    for (uint64_t at = 0; at < end; at += BUFFER_BYTES) {
        char buffer[BUFFER_BYTES];
        size_t length = fa_min(end - at, sizeof buffer);
        if (!fa_fs_read(fd, buffer, length, at, err)) {
            return false;
        }
        fa_hasher_add(hasher, buffer, length);
    }
    return fa_fs_read(fd, &stored, sizeof stored, end, err) &&
           (fa_digest_equal(stored, fa_hasher_digest(hasher)) ||
            fa_fail(err, FA_CORRUPT, "it is corrupt: it does not match its digest"));
}

bool fa_delta_check(const fa_state *state, uint64_t version, fa_error *err)
{
    fa_path path = fa_delta_path(state, version);
    fa_hasher *hasher = begin_digest(state, version, err);
    int fd = hasher ? fa_fs_open(path.text, O_RDONLY, err) : -1;
    bool ok =
        fd >= 0 && (compare_digest(fd, hasher, err) ||
                    fa_fail(err, err->code, "%s: %s; delete it, and clients will download that version whole",
                            path.text, err->message));
    fa_fs_close(fd);
    fa_hasher_free(hasher);
    return ok;
}
