/* The file is a Moments record, then the state as it lies in memory, cut into raw records. Their checksums
 * are salted, which ties the file to its run. */
#include "server/store/optimizer_state.h"

#include <inttypes.h>
#include <string.h>

#include "core/checked.h"
#include "fedagg/store/store.pb-c.h"
#include "server/store/records.h"

#define SUFFIX ".optimizer"

enum {
    RECORD_BYTES = 4 << 20
};

fa_path fa_optimizer_state_path(const fa_state *state, uint64_t version)
{
    return fa_path_of("%s/%06" PRIu64 SUFFIX, state->models.text, version);
}

bool fa_optimizer_state_parse_name(const char *name, uint64_t *version)
{
    return strcmp(fa_parse_file_number(name, version), SUFFIX) == 0;
}

static bool write_records(fa_records *records, uint64_t version, const fa_optimizer_state *moments,
                          fa_error *err)
{
    Fedagg__Store__Moments head = FEDAGG__STORE__MOMENTS__INIT;
    head.format = FA_STATE_FORMAT;
    head.version = version;
    head.optimizer = (char *)moments->optimizer;
    head.bytes = moments->size;
    head.remainder_bytes = moments->remainder_size;
    bool ok = fa_records_append_message(records, &head.base, err);
    for (uint64_t at = 0; ok && at < moments->size; at += RECORD_BYTES) {
        ok = fa_records_append(records, moments->data + at, fa_min(moments->size - at, RECORD_BYTES), err);
    }
    return ok && fa_records_flush(records, err);
}

bool fa_optimizer_state_save(const fa_state *state, uint64_t version, const fa_optimizer_state *moments,
                             fa_error *err)
{
    fa_temp_file draft;
    if (!fa_temp_file_begin(&draft, fa_optimizer_state_path(state, version).text, err)) {
        return false;
    }
    fa_records records;
    bool ok = fa_records_open(&records, &draft.draft_path, state->salt, 0, err) &&
              write_records(&records, version, moments, err);
    fa_records_close(&records);
    return fa_temp_file_end(&draft, ok, err);
}

typedef struct {
    const fa_optimizer_state *moments;
    uint64_t version, filled, stored;
    bool has_head;
} loading;

static bool fail_misfit(const loading *self, fa_error *err)
{
    return fa_fail(err, FA_CORRUPT,
                   "it is corrupt: it is damaged, or is not this run's %s state for version %" PRIu64,
                   self->moments->optimizer, self->version);
}

static bool load_head(loading *self, const uint8_t *data, size_t size, fa_error *err)
{
    Fedagg__Store__Moments *head = fa_record_unpack(&fedagg__store__moments__descriptor, data, size, err);
    if (!head) {
        return false;
    }
    self->stored = self->moments->size - (head->remainder_bytes == 0 ? self->moments->remainder_size : 0);
    self->has_head = head->format <= FA_STATE_FORMAT && head->version == self->version &&
                     head->bytes == self->stored && strcmp(head->optimizer, self->moments->optimizer) == 0;
    fedagg__store__moments__free_unpacked(head, NULL);
    return self->has_head || fail_misfit(self, err);
}

static bool load_record(void *context, const uint8_t *data, size_t size, fa_error *err)
{
    loading *self = context;
    if (!self->has_head) {
        return load_head(self, data, size, err);
    }
    if (size > self->stored - self->filled) {
        return fail_misfit(self, err);
    }
    if (self->moments->data) {
        memcpy(self->moments->data + self->filled, data, size);
    }
    self->filled += size;
    return true;
}

bool fa_optimizer_state_load(const fa_state *state, uint64_t version, const fa_optimizer_state *moments,
                             fa_error *err)
{
    fa_path path = fa_optimizer_state_path(state, version);
    loading self = {.moments = moments, .version = version};
    fa_records_reading reading = {.salt = state->salt, .visit = load_record, .context = &self};
    if (!fa_records_read(&path, &reading, err)) {
        bool has_only_remainders = moments->remainder_size > 0 && moments->remainder_size == moments->size;
        if (err->code != FA_NOT_FOUND || !has_only_remainders) {
            return false;
        }
    } else if (!self.has_head || self.filled < self.stored) {
        fail_misfit(&self, err);
        return fa_fail_within(err, "%s", path.text);
    }
    if (moments->data) {
        memset(moments->data + self.filled, 0, moments->size - self.filled);
    }
    return true;
}
